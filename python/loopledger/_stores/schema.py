"""The tables, which are the same in both databases, and the form that values take in them."""

from .._core import checksum

FORMAT = 3

# The key of a journal row or an event is the pair (run, sequence) in one integer. SQLite stores a table with
# such a key in order and packs rows of any size tightly; with a two-column key, rows over 1 kB waste pages.
SEQUENCE_BITS = 32
CHECKSUM_BYTES = 8
# PostgreSQL can't index a text of more than about 2,700 bytes.
MAX_NAME_LENGTH = 500
# A backtest's runs have indexes of their own. A search uses one only if it has its condition word for word.
IS_REAL, IS_TRIAL = "original = 0", "original <> 0"

TABLES = (
    # Nothing here is large, so that listing runs and renewing leases stay cheap.
    """CREATE TABLE loopledger3_runs (
        id {serial},
        run_id {name} NOT NULL UNIQUE,
        workflow {name} NOT NULL,
        status {name} NOT NULL,
        lane {name} NOT NULL,
        start {name} NOT NULL,
        owner BIGINT NOT NULL,
        holder TEXT NOT NULL,
        terms TEXT NOT NULL,
        keeps_events BIGINT NOT NULL,
        commits BIGINT NOT NULL,
        states_sum BIGINT NOT NULL,
        summary_sum BIGINT NOT NULL,
        output_sum BIGINT NOT NULL,
        is_cancelled BIGINT NOT NULL,
        sleeps BIGINT NOT NULL,
        first_id TEXT NOT NULL,
        history {name} NOT NULL,
        history_digest TEXT NOT NULL,
        chat {name} NOT NULL,
        backtest {name} NOT NULL,
        original BIGINT NOT NULL,
        taken_at BIGINT NOT NULL,
        seal BIGINT NOT NULL,
        started_at BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        lease_until BIGINT NOT NULL,
        due_at BIGINT,
        wake_at BIGINT,
        mail_at BIGINT,
        setbacks TEXT,
        note {bytes})""",
    f"CREATE INDEX loopledger3_runs_by_age ON loopledger3_runs (started_at, id) WHERE {IS_REAL}",
    f"CREATE INDEX loopledger3_runs_by_status ON loopledger3_runs (status, started_at, id) WHERE {IS_REAL}",
    "CREATE INDEX loopledger3_runs_by_workflow ON loopledger3_runs (workflow, started_at, id) "
    f"WHERE {IS_REAL}",
    "CREATE INDEX loopledger3_runs_by_backtest ON loopledger3_runs (backtest, started_at, id) "
    f"WHERE {IS_TRIAL}",
    f"CREATE INDEX loopledger3_runs_by_original ON loopledger3_runs (original) WHERE {IS_TRIAL}",
    "CREATE INDEX loopledger3_runs_by_start ON loopledger3_runs (start)",
    "CREATE INDEX loopledger3_runs_by_history ON loopledger3_runs (history) WHERE history <> ''",
    # These three hold only the runs that a worker or an owner must look at, so polling them is cheap.
    "CREATE INDEX loopledger3_runs_due ON loopledger3_runs (lane, due_at, id) WHERE due_at IS NOT NULL",
    "CREATE INDEX loopledger3_runs_asleep ON loopledger3_runs (wake_at) WHERE wake_at IS NOT NULL",
    "CREATE INDEX loopledger3_runs_with_mail ON loopledger3_runs (mail_at) WHERE mail_at IS NOT NULL",
    "CREATE TABLE loopledger3_journal (position {integer} PRIMARY KEY, data {bytes} NOT NULL)",
    """CREATE TABLE loopledger3_loans (
        position BIGINT NOT NULL,
        start BIGINT NOT NULL,
        source BIGINT NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (position, start))""",
    "CREATE INDEX loopledger3_loans_by_source ON loopledger3_loans (source)",
    """CREATE TABLE loopledger3_starts (
        digest {name} PRIMARY KEY,
        previous {name} NOT NULL,
        data {bytes} NOT NULL)""",
    "CREATE INDEX loopledger3_starts_by_previous ON loopledger3_starts (previous)",
    """CREATE TABLE loopledger3_states (
        run BIGINT NOT NULL,
        executor {bytes} NOT NULL,
        state {bytes} NOT NULL,
        PRIMARY KEY (run, executor))""",
    """CREATE TABLE loopledger3_endings (
        run {integer} PRIMARY KEY,
        summary {bytes} NOT NULL,
        overview_sum BIGINT NOT NULL,
        overview {bytes} NOT NULL,
        output {bytes} NOT NULL)""",
    """CREATE TABLE loopledger3_tags (
        run BIGINT NOT NULL,
        name {name} NOT NULL,
        value {name} NOT NULL,
        since BIGINT NOT NULL,
        PRIMARY KEY (run, name))""",
    "CREATE INDEX loopledger3_tags_by_value ON loopledger3_tags (name, value, since, run)",
    """CREATE TABLE loopledger3_pauses (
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
    "CREATE INDEX loopledger3_pauses_open ON loopledger3_pauses (opened_at, run) WHERE state = 'open'",
    "CREATE INDEX loopledger3_pauses_unsettled ON loopledger3_pauses (run, due_at) "
    "WHERE due_at IS NOT NULL OR state = 'open'",
    """CREATE TABLE loopledger3_events (
        position {integer} PRIMARY KEY,
        step BIGINT,
        checksum BIGINT NOT NULL,
        data {bytes} NOT NULL)""",
    """CREATE TABLE loopledger3_histories (
        id {serial},
        key {bytes} NOT NULL UNIQUE,
        base BIGINT,
        data {bytes} NOT NULL)""",
    "CREATE INDEX loopledger3_histories_by_base ON loopledger3_histories (base)",
    "CREATE INDEX loopledger3_runs_by_chat ON loopledger3_runs (chat, status) WHERE chat <> ''",
    """CREATE TABLE loopledger3_chats (
        chat {name} PRIMARY KEY,
        workflow {name} NOT NULL,
        started_at BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        seal BIGINT NOT NULL,
        data {bytes} NOT NULL)""",
    "CREATE INDEX loopledger3_chats_by_change ON loopledger3_chats (updated_at)",
    """CREATE TABLE loopledger3_chat_tags (
        chat {name} NOT NULL,
        name {name} NOT NULL,
        value {name} NOT NULL,
        PRIMARY KEY (chat, name))""",
    "CREATE INDEX loopledger3_chat_tags_by_value ON loopledger3_chat_tags (name, value)",
    """CREATE TABLE loopledger3_messages (
        chat {name} NOT NULL,
        length BIGINT NOT NULL,
        seal BIGINT NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (chat, length))""",
    """CREATE TABLE loopledger3_turns (
        chat {name} NOT NULL,
        run_id {name} NOT NULL,
        is_open BIGINT NOT NULL,
        seal BIGINT NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (chat, run_id))""",
    "CREATE INDEX loopledger3_turns_open ON loopledger3_turns (chat, is_open) WHERE is_open = 1",
    """CREATE TABLE loopledger3_message_ids (
        chat {name} NOT NULL,
        message_id {name} NOT NULL,
        run_id {name} NOT NULL,
        PRIMARY KEY (chat, message_id))""",
    """CREATE TABLE loopledger3_backtests (
        name {name} PRIMARY KEY,
        workflow {name} NOT NULL,
        identity TEXT NOT NULL,
        started_at BIGINT NOT NULL)""",
    """CREATE TABLE loopledger3_findings (
        backtest {name} NOT NULL,
        run BIGINT NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (backtest, run))""",
    "CREATE INDEX loopledger3_findings_by_run ON loopledger3_findings (run)",
    "CREATE TABLE loopledger3_releases (place {serial}, digest BIGINT NOT NULL UNIQUE)",
    """CREATE TABLE loopledger3_workers (
        worker BIGINT NOT NULL,
        fit TEXT NOT NULL,
        upgrades BIGINT NOT NULL,
        alive_until BIGINT NOT NULL)""",
    "CREATE TABLE loopledger3_schedules (digest BIGINT PRIMARY KEY, done_until BIGINT NOT NULL)",
)


def positions(run: int) -> tuple[int, int]:
    """Returns the first and the last key that belong to a run."""
    return run << SEQUENCE_BITS, ((run + 1) << SEQUENCE_BITS) - 1


def seal(*columns: object) -> int:
    """Returns the checksum of some small columns. In a damaged SQLite file they may be of any type."""
    return checksum(ascii(columns).encode())


def sum_of(data: object) -> int | None:
    """Returns the checksum of a large column, or None if damage has changed its type."""
    return checksum(data) if isinstance(data, bytes) else None


def encode(text: str) -> bytes:
    """Turns a text into bytes, because a text column can hold neither NUL nor half a surrogate pair."""
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def indexable(name: str) -> str:
    """Returns `name`, or the nearest text that both databases can keep in an index."""
    return name.encode("utf-8", "replace").decode().replace("\0", "?")[:MAX_NAME_LENGTH]


def is_run_id(run_id: object) -> bool:
    return isinstance(run_id, str) and run_id != "" and indexable(run_id) == run_id
