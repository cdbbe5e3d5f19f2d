"""Works out what a step's result depends on: its code, its data, its environment and its files.

Everything that a step can reach counts. `docs/reference/versions.md` has the rules and their few exceptions.
"""

from .bytecode import names_in
from .contents import cell_contents, defaults_of
from .files import current_file, describe_file
from .origins import Project, package_version
from .reach import PYTHON, Hashed
from .snapshots import Probe, Snapshot, Subject, files_digest
from .spelling import digest, is_secret_name, spell

__all__ = [
    "PYTHON",
    "Hashed",
    "Probe",
    "Project",
    "Snapshot",
    "Subject",
    "cell_contents",
    "current_file",
    "defaults_of",
    "describe_file",
    "digest",
    "files_digest",
    "is_secret_name",
    "names_in",
    "package_version",
    "spell",
]
