-- Times are microseconds since the epoch. docs/storage.md explains the layout.
-- Every table has a primary key, which a publication for logical replication needs.

-- Reads the clock. Every transaction calls it, so a process that meets a newer format goes no further.
CREATE FUNCTION cron_clock(found bigint, known bigint) RETURNS bigint LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF $1 <> $2 THEN
        RAISE EXCEPTION '%', $1 USING ERRCODE = 'ZZ001';
    END IF;
    RETURN (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;
END $$;

CREATE SEQUENCE cron_last_schedule;
CREATE SEQUENCE cron_last_run;

-- Every fire rewrites its row, so pages keep room for the new version, and vacuum comes early.
CREATE TABLE cron_schedule (
    id          bigint PRIMARY KEY,
    flags       bigint NOT NULL,
    touched     bigint NOT NULL,
    rules       bigint,
    route       bigint NOT NULL,
    due         bigint,
    ready       bigint,
    check_at    bigint,
    grp         text COLLATE "C" NOT NULL,
    name        text COLLATE "C" NOT NULL UNIQUE,
    definition  text NOT NULL,
    state       bytea NOT NULL,
    args        text,
    former_name text COLLATE "C"
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX cron_schedule_due ON cron_schedule (route, due);
CREATE INDEX cron_schedule_ready ON cron_schedule (route, grp, ready) WHERE ready IS NOT NULL;
CREATE INDEX cron_schedule_check ON cron_schedule (check_at) WHERE check_at IS NOT NULL;
CREATE INDEX cron_schedule_former ON cron_schedule (former_name) WHERE former_name IS NOT NULL;

CREATE TABLE cron_maintenance (
    id      bigint PRIMARY KEY,
    ends_at bigint NOT NULL,
    record  bytea NOT NULL
);

CREATE TABLE cron_retired (
    name_hash  bigint PRIMARY KEY,
    retired_at bigint NOT NULL
);

CREATE TABLE cron_run (
    id           bigint PRIMARY KEY,
    schedule     bigint,
    state        bigint NOT NULL,
    cause        bigint NOT NULL,
    scheduled_at bigint NOT NULL,
    fired_at     bigint NOT NULL,
    started_at   bigint,
    finished_at  bigint,
    attempt      bigint NOT NULL,
    ticks        bigint,
    lane         bigint,
    position     bigint,
    route        bigint,
    ready        bigint,
    check_at     bigint,
    record       bytea NOT NULL,
    grp          text COLLATE "C",
    handler      text,
    definition   text,
    unique_key   text COLLATE "C",
    error        text,
    args         text,
    result       text
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX cron_run_state ON cron_run (state, id) WHERE state <> 0;
CREATE INDEX cron_run_lane ON cron_run (schedule, lane, position) WHERE lane IS NOT NULL;
CREATE INDEX cron_run_group ON cron_run (grp) WHERE grp IS NOT NULL AND ready IS NULL;
CREATE INDEX cron_run_route ON cron_run (route, id) WHERE route IS NOT NULL;
CREATE INDEX cron_run_ready ON cron_run (route, grp, ready, id) WHERE ready IS NOT NULL;
CREATE INDEX cron_run_check ON cron_run (check_at) WHERE check_at IS NOT NULL;
CREATE UNIQUE INDEX cron_run_unique ON cron_run (unique_key) WHERE unique_key IS NOT NULL;

CREATE TABLE cron_attempt (
    run    bigint,
    token  bigint,
    record bytea NOT NULL,
    PRIMARY KEY (run, token)
);

CREATE TABLE cron_output (
    run    bigint,
    token  bigint,
    output text NOT NULL,
    PRIMARY KEY (run, token)
);

CREATE TABLE cron_history (
    page bigint PRIMARY KEY,
    runs bytea NOT NULL
);

CREATE TABLE cron_worker (
    id            bigint PRIMARY KEY,
    lease_until   bigint NOT NULL,
    lease         bigint NOT NULL,
    cancellations bigint NOT NULL,
    info          text NOT NULL,
    unreadable    text,
    complaint     text
);

-- The last one-off of each handler to have failed for good.
CREATE TABLE cron_failure (
    route     bigint PRIMARY KEY,
    handler   text NOT NULL,
    run       bigint NOT NULL,
    failed_at bigint NOT NULL,
    error     text NOT NULL,
    quiet_at  bigint
);

CREATE TABLE cron_route (
    worker   bigint NOT NULL,
    route    bigint NOT NULL,
    executor bigint NOT NULL,
    left_at  bigint,
    position bigint NOT NULL,
    flags    bigint NOT NULL,
    PRIMARY KEY (worker, route)
);

-- A calendar that a newer one has replaced has neither lineage nor holidays.
CREATE TABLE cron_calendar (
    id       bigint PRIMARY KEY,
    lineage  bigint,
    holidays text,
    dates    text NOT NULL
);
CREATE INDEX cron_calendar_lineage ON cron_calendar (lineage);
CREATE INDEX cron_calendar_holidays ON cron_calendar (holidays) WHERE holidays IS NOT NULL;

CREATE TABLE cron_link (
    follower bigint NOT NULL,
    upstream text COLLATE "C" NOT NULL,
    PRIMARY KEY (follower, upstream)
);
CREATE INDEX cron_link_upstream ON cron_link (upstream);

-- The ends of runs that a follower has not been told of yet.
CREATE TABLE cron_ending (
    follower  bigint NOT NULL,
    nonce     bigint NOT NULL,
    posted_at bigint NOT NULL,
    ending    text NOT NULL,
    PRIMARY KEY (follower, nonce)
);

-- The ticks for which a follower has heard from only some of the schedules that it follows.
CREATE TABLE cron_join (
    follower   bigint NOT NULL,
    tick       bigint NOT NULL,
    expires_at bigint NOT NULL,
    heard      text NOT NULL,
    PRIMARY KEY (follower, tick)
);
CREATE INDEX cron_join_expiry ON cron_join (expires_at);

-- Changes that callers have made in their own transactions, and the order of their commits.
CREATE TABLE cron_request (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       text,
    request    text NOT NULL,
    refused_at bigint,
    error      text
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX cron_request_name ON cron_request (name) WHERE name IS NOT NULL;
CREATE INDEX cron_request_refused ON cron_request (refused_at) WHERE refused_at IS NOT NULL;

CREATE TABLE cron_commit (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    request  bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE FUNCTION cron_note_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO %I.cron_commit (request) VALUES ($1)', TG_TABLE_SCHEMA) USING NEW.id;
    PERFORM pg_notify(TG_TABLE_SCHEMA, '');
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER cron_request_committed AFTER INSERT ON cron_request
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION cron_note_commit();

CREATE TABLE cron_counter (
    shard bigint,
    key   bigint,
    value bigint NOT NULL,
    PRIMARY KEY (shard, key)
) WITH (fillfactor = 20);

CREATE TABLE cron_meta (
    format            bigint PRIMARY KEY,
    -- Runs with lower ids came from format 1, where ids were not in order of time.
    first_ordered_run bigint NOT NULL DEFAULT 1,
    message_at        bigint NOT NULL DEFAULT 0,
    message_step      bigint NOT NULL DEFAULT 0
);
INSERT INTO cron_meta VALUES (2);

-- The documented views. In a schema that is shared with an application, a name may be taken.

CREATE FUNCTION cron_time(micros bigint) RETURNS timestamptz LANGUAGE sql STABLE
    AS $$ SELECT to_timestamp($1 / 1000000) + $1 % 1000000 * interval '1 microsecond' $$;

DO $$ BEGIN
    CREATE VIEW runs AS
    SELECT r.id, coalesce(s.name, r.handler) COLLATE "default" AS schedule,
           (ARRAY['succeeded', 'failed', 'cancelled', 'skipped', 'missed', 'pending', 'running'])[r.state + 1] AS state,
           (ARRAY['timer', 'catchup', 'manual', 'backfill', 'enqueued', NULL, 'after', 'after'])[r.cause + 1] AS cause,
           cron_time(r.scheduled_at) AS scheduled_at, cron_time(r.started_at) AS started_at,
           cron_time(r.finished_at) AS finished_at, r.attempt, coalesce(r.ticks, 1) AS count, r.error
    FROM cron_run r LEFT JOIN cron_schedule s ON s.id = r.schedule WHERE r.cause <> 5;
EXCEPTION WHEN duplicate_table OR duplicate_object THEN NULL;
END $$;

DO $$ BEGIN
    CREATE VIEW schedules AS
    SELECT name, CASE WHEN spec ~ '^[0-9*rb]' THEN spec || ' ' || timezone ELSE spec END AS spec, timezone,
           flags & 1 <> 0 AS paused, cron_time(due) AS next_fire
    FROM cron_schedule, json_to_record(definition::json) AS given (spec text, timezone text)
    WHERE flags & 16 = 0;
EXCEPTION WHEN duplicate_table OR duplicate_object THEN NULL;
END $$;
