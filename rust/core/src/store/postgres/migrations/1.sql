-- Times are microseconds since the epoch. docs/architecture.md explains the layout.

CREATE FUNCTION cron_now() RETURNS bigint LANGUAGE sql VOLATILE
    AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

CREATE SEQUENCE cron_job_id;

-- Every fire rewrites its row, so pages keep room for the new version, and vacuum comes early.
CREATE TABLE cron_job (
    id         bigint PRIMARY KEY,
    running    bigint NOT NULL,
    pending    bigint NOT NULL,
    flags      bigint NOT NULL,
    fired      bigint,
    touched    bigint NOT NULL,
    rules      bigint,
    route      bigint NOT NULL,
    due        bigint,
    ready      bigint,
    slots      bigint,
    grp        text COLLATE "C" NOT NULL,
    name       text COLLATE "C" UNIQUE,
    definition text NOT NULL,
    state      bytea NOT NULL,
    args       text
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX cron_job_due ON cron_job (route, due);
CREATE INDEX cron_job_ready ON cron_job (route, grp, ready) WHERE ready IS NOT NULL;
CREATE INDEX cron_job_busy ON cron_job (grp) WHERE slots IS NOT NULL;

CREATE TABLE cron_backlog (
    job  bigint,
    lane bigint,
    seq  bigint,
    run  bytea NOT NULL,
    PRIMARY KEY (job, lane, seq)
);

CREATE TABLE cron_run (
    place        bigint PRIMARY KEY,
    seq          bigint NOT NULL,
    state        bigint NOT NULL,
    cause        bigint NOT NULL,
    scheduled_at bigint NOT NULL,
    fired_at     bigint NOT NULL,
    started_at   bigint,
    finished_at  bigint,
    attempt      bigint NOT NULL,
    ticks        bigint NOT NULL,
    error        text
);
CREATE INDEX cron_run_unsuccessful ON cron_run (state, fired_at) WHERE state <> 0;

CREATE TABLE cron_worker (
    id          bigint PRIMARY KEY,
    lease_until bigint NOT NULL,
    mail        bigint NOT NULL,
    about       text NOT NULL
);

CREATE TABLE cron_route (
    worker  bigint,
    route   bigint,
    on_loop bigint NOT NULL,
    left_at bigint,
    PRIMARY KEY (worker, route)
);

CREATE TABLE cron_tally (
    shard bigint,
    key   bigint,
    value bigint NOT NULL,
    PRIMARY KEY (shard, key)
) WITH (fillfactor = 20);

CREATE TABLE cron_meta (format bigint NOT NULL);
INSERT INTO cron_meta VALUES (0);
