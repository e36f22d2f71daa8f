"""Find the colour that you like best, by clicking on the worse one in Optuna Dashboard.

    python -m venv .venv-dashboard && .venv-dashboard/bin/pip install optuna-dashboard
    python examples/pick_a_colour.py --dashboard .venv-dashboard/bin/optuna-dashboard

Ctrl-C stops the sampler and the dashboard. The same command continues the study.
"""

import argparse
import contextlib
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from matplotlib.image import imsave
from optuna import Trial
from optuna.artifacts import FileSystemArtifactStore, upload_artifact

from hbtorch.integrations.optuna import (
    HBSampler,
    create_study,
    register_preference_feedback_component,
    sqlite_storage,
)


def sample_colour(trial: Trial, store: FileSystemArtifactStore) -> None:
    """Choose the trial's parameters, and make the picture that the dashboard shows for it."""
    colour = [trial.suggest_int(name, 0, 255) / 255 for name in ("red", "green", "blue")]
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/colour.png"
        imsave(path, [[colour] * 320] * 200)
        picture = upload_artifact(artifact_store=store, file_path=path, study_or_trial=trial)
    trial.set_user_attr("picture", picture)


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the colour that you like best.")
    parser.add_argument("--dashboard", required=True, help="the optuna-dashboard executable")
    parser.add_argument("--directory", type=Path, default="colour-study", help="stores the study")
    parser.add_argument("--port", default="8080")
    options = parser.parse_args()
    if not shutil.which(options.dashboard):
        parser.error(f"{options.dashboard} is not an executable")

    artifact_directory = options.directory / "pictures"
    artifact_directory.mkdir(parents=True, exist_ok=True)
    storage, sampler = sqlite_storage(options.directory / "study.db"), HBSampler(seed=0)
    study = create_study(study_name="colour", storage=storage, sampler=sampler, load_if_exists=True)
    register_preference_feedback_component(study, "artifact", "picture")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the dashboard stops too.
    settings = ["--artifact-dir", artifact_directory, "--host", "127.0.0.1", "--port", options.port]
    dashboard = subprocess.Popen([options.dashboard, storage.url, *settings])
    try:
        with contextlib.suppress(KeyboardInterrupt):
            while dashboard.poll() is None:
                if study.should_generate():
                    sample_colour(study.ask(), FileSystemArtifactStore(artifact_directory))
                else:
                    time.sleep(0.1)
            raise SystemExit(f"The dashboard stopped with status {dashboard.returncode}.")
    finally:
        dashboard.terminate()
        dashboard.wait()
    if study.preferences:
        print("Recommendation:", sampler.recommend(study))


if __name__ == "__main__":
    main()
