-- Times are microseconds since the epoch. docs/architecture.md explains the layout.

CREATE TABLE cron_job (
    id         INTEGER PRIMARY KEY,
    -- Derived from state, to find rows by.
    running    INTEGER NOT NULL,
    pending    INTEGER NOT NULL,
    flags      INTEGER NOT NULL,
    fired      INTEGER,
    touched    INTEGER NOT NULL,
    rules      INTEGER,
    route      INTEGER NOT NULL,
    due        INTEGER,
    ready      INTEGER,
    slots      INTEGER,
    grp        TEXT NOT NULL,
    -- The schedule itself.
    name       TEXT UNIQUE,
    definition TEXT NOT NULL,
    state      BLOB NOT NULL,
    args       TEXT
);
CREATE INDEX cron_job_due ON cron_job (route, due);
CREATE INDEX cron_job_ready ON cron_job (route, grp, ready) WHERE ready IS NOT NULL;
CREATE INDEX cron_job_busy ON cron_job (grp) WHERE slots IS NOT NULL;

CREATE TABLE cron_backlog (
    job  INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    seq  INTEGER NOT NULL,
    run  BLOB NOT NULL,
    PRIMARY KEY (job, lane, seq)
) WITHOUT ROWID;

CREATE TABLE cron_run (
    place        INTEGER PRIMARY KEY,
    seq          INTEGER NOT NULL,
    state        INTEGER NOT NULL,
    cause        INTEGER NOT NULL,
    scheduled_at INTEGER NOT NULL,
    fired_at     INTEGER NOT NULL,
    started_at   INTEGER,
    finished_at  INTEGER,
    attempt      INTEGER NOT NULL,
    ticks        INTEGER NOT NULL,
    error        TEXT
);
CREATE INDEX cron_run_unsuccessful ON cron_run (state, fired_at) WHERE state <> 0;

CREATE TABLE cron_worker (
    id          INTEGER PRIMARY KEY,
    lease_until INTEGER NOT NULL,
    mail        INTEGER NOT NULL,
    about       TEXT NOT NULL
);

CREATE TABLE cron_route (
    worker  INTEGER NOT NULL,
    route   INTEGER NOT NULL,
    on_loop INTEGER NOT NULL,
    left_at INTEGER,
    PRIMARY KEY (worker, route)
) WITHOUT ROWID;

CREATE TABLE cron_tally (
    shard INTEGER NOT NULL,
    key   INTEGER NOT NULL,
    value INTEGER NOT NULL,
    PRIMARY KEY (shard, key)
) WITHOUT ROWID;

CREATE TABLE cron_meta (last_job INTEGER NOT NULL);
INSERT INTO cron_meta VALUES (0);
