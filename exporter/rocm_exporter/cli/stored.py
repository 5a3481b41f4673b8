"""Finds the store, for the commands that cannot do without it."""

from pathlib import Path

from rocm_exporter.history.report import HistoryError
from rocm_exporter.settings import ServeSettings
from rocm_exporter.slurm.job_files import WAITING
from rocm_exporter.store.database import FILE_NAME, USUAL_FOLDER, explaining, folder_of


def store_folder(settings: ServeSettings, *, or_has_jobs: bool = False) -> Path:
    """Raises HistoryError, since a mistyped folder must not pass for a clean history."""
    with explaining(USUAL_FOLDER):
        if not (folder := folder_of(settings.state_dir)):
            raise HistoryError("no store was found; name the exporter's folder with --state-dir")
        if not (folder / FILE_NAME).exists() and not (or_has_jobs and (folder / WAITING).exists()):
            raise HistoryError(f"{folder} has no {FILE_NAME}; is it the exporter's --state-dir?")
    return folder
