-- Times are microseconds since the epoch. docs/storage.md explains the layout.

CREATE TABLE cron_schedule (
    id          INTEGER PRIMARY KEY,
    -- Derived from state, to find rows by.
    flags       INTEGER NOT NULL,
    touched     INTEGER NOT NULL,
    rules       INTEGER,
    route       INTEGER NOT NULL,
    due         INTEGER,
    ready       INTEGER,
    check_at    INTEGER,
    grp         TEXT NOT NULL,
    -- The schedule itself.
    name        TEXT NOT NULL UNIQUE,
    definition  TEXT NOT NULL,
    state       BLOB NOT NULL,
    args        TEXT,
    former_name TEXT
);
CREATE INDEX cron_schedule_due ON cron_schedule (route, due);
CREATE INDEX cron_schedule_ready ON cron_schedule (route, grp, ready) WHERE ready IS NOT NULL;
CREATE INDEX cron_schedule_check ON cron_schedule (check_at) WHERE check_at IS NOT NULL;
CREATE INDEX cron_schedule_former ON cron_schedule (former_name) WHERE former_name IS NOT NULL;

CREATE TABLE cron_maintenance (
    id      INTEGER PRIMARY KEY,
    ends_at INTEGER NOT NULL,
    record  BLOB NOT NULL
);

CREATE TABLE cron_retired (
    name_hash  INTEGER PRIMARY KEY,
    retired_at INTEGER NOT NULL
);

CREATE TABLE cron_run (
    id           INTEGER PRIMARY KEY,
    schedule     INTEGER,
    state        INTEGER NOT NULL,
    cause        INTEGER NOT NULL,
    scheduled_at INTEGER NOT NULL,
    fired_at     INTEGER NOT NULL,
    started_at   INTEGER,
    finished_at  INTEGER,
    attempt      INTEGER NOT NULL,
    record       BLOB NOT NULL,
    ticks        INTEGER,
    -- Where a pending run of a schedule waits.
    lane         INTEGER,
    position     INTEGER,
    -- Set while it is running, and while a one-off is pending.
    grp          TEXT,
    -- When it expires, or becomes late.
    check_at     INTEGER,
    -- One-offs only.
    route        INTEGER,
    ready        INTEGER,
    handler      TEXT,
    definition   TEXT,
    unique_key   TEXT,
    -- These can be long, so they come last.
    error        TEXT,
    args         TEXT,
    result       TEXT
);
CREATE INDEX cron_run_state ON cron_run (state) WHERE state <> 0;
CREATE INDEX cron_run_lane ON cron_run (schedule, lane, position) WHERE lane IS NOT NULL;
CREATE INDEX cron_run_group ON cron_run (grp) WHERE grp IS NOT NULL AND ready IS NULL;
CREATE INDEX cron_run_route ON cron_run (route) WHERE route IS NOT NULL;
CREATE INDEX cron_run_ready ON cron_run (route, grp, ready) WHERE ready IS NOT NULL;
CREATE INDEX cron_run_check ON cron_run (check_at) WHERE check_at IS NOT NULL;
CREATE UNIQUE INDEX cron_run_unique ON cron_run (unique_key) WHERE unique_key IS NOT NULL;

CREATE TABLE cron_attempt (
    run    INTEGER NOT NULL,
    token  INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (run, token)
);

CREATE TABLE cron_output (
    run    INTEGER NOT NULL,
    token  INTEGER NOT NULL,
    output TEXT NOT NULL,
    PRIMARY KEY (run, token)
);

CREATE TABLE cron_history (
    page INTEGER PRIMARY KEY,
    runs BLOB NOT NULL
);

CREATE TABLE cron_worker (
    id            INTEGER PRIMARY KEY,
    lease_until   INTEGER NOT NULL,
    lease         INTEGER NOT NULL,
    cancellations INTEGER NOT NULL,
    info          TEXT NOT NULL,
    unreadable    TEXT,
    complaint     TEXT
);

-- The last one-off of each handler to have failed for good.
CREATE TABLE cron_failure (
    route     INTEGER PRIMARY KEY,
    handler   TEXT NOT NULL,
    run       INTEGER NOT NULL,
    failed_at INTEGER NOT NULL,
    error     TEXT NOT NULL,
    quiet_at  INTEGER
);

CREATE TABLE cron_route (
    worker   INTEGER NOT NULL,
    route    INTEGER NOT NULL,
    executor INTEGER NOT NULL,
    left_at  INTEGER,
    position INTEGER NOT NULL,
    flags    INTEGER NOT NULL,
    PRIMARY KEY (worker, route)
) WITHOUT ROWID;

-- A calendar that a newer one has replaced has neither lineage nor holidays.
CREATE TABLE cron_calendar (
    id       INTEGER PRIMARY KEY,
    lineage  INTEGER,
    holidays TEXT,
    dates    TEXT NOT NULL
);
CREATE INDEX cron_calendar_lineage ON cron_calendar (lineage);
CREATE INDEX cron_calendar_holidays ON cron_calendar (holidays) WHERE holidays IS NOT NULL;

CREATE TABLE cron_link (
    follower INTEGER NOT NULL,
    upstream TEXT NOT NULL,
    PRIMARY KEY (follower, upstream)
) WITHOUT ROWID;
CREATE INDEX cron_link_upstream ON cron_link (upstream);

-- The ends of runs that a follower has not been told of yet.
CREATE TABLE cron_ending (
    follower  INTEGER NOT NULL,
    nonce     INTEGER NOT NULL,
    posted_at INTEGER NOT NULL,
    ending    TEXT NOT NULL,
    PRIMARY KEY (follower, nonce)
) WITHOUT ROWID;

-- The ticks for which a follower has heard from only some of the schedules that it follows.
CREATE TABLE cron_join (
    follower   INTEGER NOT NULL,
    tick       INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    heard      TEXT NOT NULL,
    PRIMARY KEY (follower, tick)
) WITHOUT ROWID;
CREATE INDEX cron_join_expiry ON cron_join (expires_at);

-- Only PostgreSQL has rows in these two.
CREATE TABLE cron_request (id INTEGER PRIMARY KEY, refused_at INTEGER, error TEXT);
CREATE TABLE cron_commit (position INTEGER PRIMARY KEY);

CREATE TABLE cron_counter (
    shard INTEGER NOT NULL,
    key   INTEGER NOT NULL,
    value INTEGER NOT NULL,
    PRIMARY KEY (shard, key)
) WITHOUT ROWID;

CREATE TABLE cron_meta (
    -- Runs with lower ids came from format 1, where ids were not in order of time.
    first_ordered_run INTEGER NOT NULL,
    last_schedule     INTEGER NOT NULL,
    last_run          INTEGER NOT NULL,
    message_at        INTEGER NOT NULL,
    message_step      INTEGER NOT NULL
);
INSERT INTO cron_meta VALUES (1, 0, 0, 0, 0);

-- The documented views. They use nothing that needs a recent SQLite.

CREATE VIEW runs AS
SELECT id, schedule, state, cause,
       strftime('%Y-%m-%dT%H:%M:%S', (a - a_us) / 1000000, 'unixepoch') || printf('.%06dZ', a_us) AS scheduled_at,
       strftime('%Y-%m-%dT%H:%M:%S', b / 1000000, 'unixepoch') || printf('.%06dZ', b % 1000000) AS started_at,
       strftime('%Y-%m-%dT%H:%M:%S', c / 1000000, 'unixepoch') || printf('.%06dZ', c % 1000000) AS finished_at,
       attempt, count, error
FROM (
    SELECT r.id, coalesce(s.name, r.handler) AS schedule,
           CASE r.state WHEN 0 THEN 'succeeded' WHEN 1 THEN 'failed' WHEN 2 THEN 'cancelled' WHEN 3 THEN 'skipped'
                        WHEN 4 THEN 'missed' WHEN 5 THEN 'pending' WHEN 6 THEN 'running' END AS state,
           CASE r.cause WHEN 0 THEN 'timer' WHEN 1 THEN 'catchup' WHEN 2 THEN 'manual' WHEN 3 THEN 'backfill'
                        WHEN 4 THEN 'enqueued' ELSE 'after' END AS cause,
           r.scheduled_at AS a, (r.scheduled_at % 1000000 + 1000000) % 1000000 AS a_us,
           r.started_at AS b, r.finished_at AS c, r.attempt, coalesce(r.ticks, 1) AS count, r.error
    FROM cron_run r LEFT JOIN cron_schedule s ON s.id = r.schedule WHERE r.cause <> 5
);

CREATE VIEW schedules AS
SELECT name, CASE WHEN spec GLOB '[0-9*rb]*' THEN spec || ' ' || timezone ELSE spec END AS spec, timezone, paused,
       strftime('%Y-%m-%dT%H:%M:%S', (due - due_us) / 1000000, 'unixepoch') || printf('.%06dZ', due_us) AS next_fire
FROM (
    SELECT name, flags & 1 AS paused, due, (due % 1000000 + 1000000) % 1000000 AS due_us,
           CASE WHEN json_valid(definition) THEN json_extract(definition, '$.spec') END AS spec,
           CASE WHEN json_valid(definition) THEN json_extract(definition, '$.timezone') END AS timezone
    FROM cron_schedule WHERE flags & 16 = 0
);
