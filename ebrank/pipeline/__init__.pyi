from .opening import run_files as run_files
from .results import Result as Result
from .settings import Settings as Settings
from .steps import run as run
