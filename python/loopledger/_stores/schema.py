"""The tables, which are the same in both databases.

Each format has tables of its own, so that an older release can go on using the same database. That is also
why format 1's are made in a new store, and why `loopledger_format` says 1: it is the format that a release
must know to use the store at all.
"""

FORMAT = 2

FORMAT_1 = (
    "CREATE TABLE loopledger_format (version INTEGER NOT NULL)",
    "INSERT INTO loopledger_format VALUES (1)",
    """CREATE TABLE loopledger_runs (
        id {serial},
        run_id {name} NOT NULL UNIQUE,
        workflow {name} NOT NULL,
        status {name} NOT NULL,
        started_at BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        owner BIGINT NOT NULL,
        owner_scope TEXT,
        owner_name TEXT NOT NULL,
        lease_until BIGINT NOT NULL,
        definition {bytes} NOT NULL,
        header {bytes} NOT NULL,
        summary {bytes})""",
    "CREATE INDEX loopledger_runs_by_status ON loopledger_runs (status, id)",
    "CREATE INDEX loopledger_runs_by_workflow ON loopledger_runs (workflow, id)",
    "CREATE INDEX loopledger_runs_by_definition ON loopledger_runs (definition)",
    "CREATE TABLE loopledger_journal (position {integer} PRIMARY KEY, facts {bytes} NOT NULL)",
    """CREATE TABLE loopledger_states (
        run BIGINT NOT NULL,
        executor {bytes} NOT NULL,
        state {bytes} NOT NULL,
        PRIMARY KEY (run, executor))""",
    "CREATE TABLE loopledger_definitions (digest {bytes} PRIMARY KEY, text {bytes} NOT NULL)",
)

FORMAT_2 = (
    # Nothing here is large, so that listing runs and renewing leases stay cheap.
    """CREATE TABLE loopledger2_runs (
        id {serial},
        run_id {name} NOT NULL UNIQUE,
        workflow {name} NOT NULL,
        status {name} NOT NULL,
        owner BIGINT NOT NULL,
        owner_scope TEXT,
        owner_name TEXT NOT NULL,
        commits BIGINT NOT NULL,
        starts BIGINT NOT NULL,
        states_sum BIGINT NOT NULL,
        summary_sum BIGINT,
        output_sum BIGINT,
        graph BIGINT,
        timeout_ms BIGINT,
        token_budget BIGINT,
        tags TEXT,
        keeps_events BIGINT NOT NULL,
        is_cancelled BIGINT NOT NULL,
        sleeps BIGINT NOT NULL,
        recoveries BIGINT NOT NULL,
        recovered_at BIGINT NOT NULL,
        history {bytes},
        history_digest TEXT,
        seal BIGINT NOT NULL,
        started_at BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        lease_until BIGINT NOT NULL,
        wake_at BIGINT,
        mail_at BIGINT,
        note {bytes})""",
    # Only the runs that a worker or an owner must look at are in these two.
    "CREATE INDEX loopledger2_runs_for_workers ON loopledger2_runs (workflow, graph, wake_at) "
    "WHERE wake_at IS NOT NULL",
    "CREATE INDEX loopledger2_runs_for_owners ON loopledger2_runs (mail_at) WHERE mail_at IS NOT NULL",
    "CREATE INDEX loopledger2_runs_by_age ON loopledger2_runs (started_at, id)",
    "CREATE INDEX loopledger2_runs_by_status ON loopledger2_runs (status, started_at, id)",
    "CREATE INDEX loopledger2_runs_by_workflow ON loopledger2_runs (workflow, started_at, id)",
    "CREATE INDEX loopledger2_runs_by_history ON loopledger2_runs (history) WHERE history IS NOT NULL",
    """CREATE TABLE loopledger2_histories (
        id {serial},
        key {bytes} NOT NULL UNIQUE,
        base BIGINT,
        data {bytes} NOT NULL)""",
    "CREATE INDEX loopledger2_histories_by_base ON loopledger2_histories (base)",
    "CREATE TABLE loopledger2_journal (position {integer} PRIMARY KEY, data {bytes} NOT NULL)",
    """CREATE TABLE loopledger2_states (
        run BIGINT NOT NULL,
        executor {bytes} NOT NULL,
        state {bytes} NOT NULL,
        PRIMARY KEY (run, executor))""",
    "CREATE TABLE loopledger2_endings (run {integer} PRIMARY KEY, summary {bytes} NOT NULL, output {bytes})",
    """CREATE TABLE loopledger2_starts (
        position {integer} PRIMARY KEY,
        counter BIGINT NOT NULL,
        definition {bytes} NOT NULL,
        header {bytes} NOT NULL,
        seal BIGINT NOT NULL)""",
    "CREATE INDEX loopledger2_starts_by_definition ON loopledger2_starts (definition)",
    "CREATE INDEX loopledger2_starts_by_header ON loopledger2_starts (header)",
    "CREATE TABLE loopledger2_texts (digest {bytes} PRIMARY KEY, text {bytes} NOT NULL)",
    """CREATE TABLE loopledger2_tags (
        run BIGINT NOT NULL,
        name {name} NOT NULL,
        value {name} NOT NULL,
        since BIGINT NOT NULL,
        PRIMARY KEY (run, name))""",
    "CREATE INDEX loopledger2_tags_by_value ON loopledger2_tags (name, value, since, run)",
    """CREATE TABLE loopledger2_pauses (
        run BIGINT NOT NULL,
        pause BIGINT NOT NULL,
        state {name} NOT NULL,
        opened_at BIGINT NOT NULL,
        deadline BIGINT,
        due_at BIGINT,
        token BIGINT,
        seal BIGINT NOT NULL,
        answer_sum BIGINT,
        refusal {bytes},
        answer {bytes},
        asked {bytes} NOT NULL,
        PRIMARY KEY (run, pause))""",
    "CREATE INDEX loopledger2_pauses_open ON loopledger2_pauses (opened_at, run) WHERE state = 'open'",
    "CREATE INDEX loopledger2_pauses_unsettled ON loopledger2_pauses (run, due_at) "
    "WHERE due_at IS NOT NULL OR state = 'open'",
    """CREATE TABLE loopledger2_events (
        position {integer} PRIMARY KEY,
        step BIGINT,
        checksum BIGINT NOT NULL,
        data {bytes} NOT NULL)""",
)

# An older release knows nothing of format 2's run ids, so a trigger on its table refuses them.
ID_IS_TAKEN = "EXISTS (SELECT 1 FROM loopledger2_runs WHERE run_id = NEW.run_id)"
ID_REFUSAL = "'a newer loopledger has stored a run with this id. Upgrade loopledger, or give another run_id'"
