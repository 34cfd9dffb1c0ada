"""Measures accuracy and extraction speed on text, images, audio, video and series.

A data set whose directory is not given is skipped. docs/media.md describes the layouts.
"""

import argparse
import tempfile
import warnings
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from benchmarks.datasets import DEBIAN_DIRECTORY, MissingDataError
from benchmarks.media import accuracy, sources, speed
from benchmarks.media.accuracy import Score, score_model, score_nearkin
from benchmarks.report import describe_machine, format_seconds, format_table, write_section
from nearkin import InputError, read_directory
from nearkin.features.registry import RECOMMENDED_ENCODERS
from nearkin.kernels import cpu

PAGE = Path(__file__).parents[2] / "docs" / "media.md"
_ACCURACY_HEADER = ["Data", "Test cells", "Accuracy", "Target", "Peer", "CPU time of a fit"]
_PACKAGES = ("scikit-learn", "pillow", "av", "librosa", "scikit-image", "aeon", "transformers")
_MAX_SERIES_DEFICIT = 0.03


@dataclass
class Results:
    """The rows of the two tables. Each is printed when it is added."""

    accuracy_rows: list[list[str]] = field(default_factory=list)
    speed_rows: list[list[str]] = field(default_factory=list)

    def add_score(self, name: str, score: Score, target: float | None, peer: str = "") -> None:
        """Add a row, which says so if `score` misses `target`."""
        target_text = f"{target:.3g}" if target else ""
        if target and score.accuracy < target:
            target_text += " (missed)"
        row = [name, f"{score.test_count:,}", f"{score.accuracy:.3f}", target_text, peer]
        self.accuracy_rows.append([*row, format_seconds(score.fit_seconds)])
        print(*self.accuracy_rows[-1], sep="  ", flush=True)

    def add_timings(self, rows: list[list[str]]) -> None:
        """Add the result of `speed.compare_extraction`."""
        self.speed_rows += rows
        print("\n".join(map("  ".join, rows)), flush=True)


def run_banking77(directory: Path, results: Results) -> None:
    """Classify customers' questions."""
    split = sources.read_banking77(directory)
    peer = f"linear SVM on TF-IDF: {score_model(accuracy.create_text_peer, [split]).accuracy:.3f}"
    results.add_score("Banking77", score_nearkin([split]), 0.91, peer)
    vectorizers = {
        "`TfidfVectorizer`, same n-grams": accuracy.create_ngram_vectorizer(),
        "`TfidfVectorizer`, single words only": TfidfVectorizer(),
    }
    recipes = {name: peer.fit(split.X_train).transform for name, peer in vectorizers.items()}
    results.add_timings(speed.compare_extraction("Banking77", "text", split.X_train, recipes))


def run_spoken_digits(directory: Path, results: Results) -> None:
    """Classify the recordings of known speakers, and of a speaker who is held out."""
    split = sources.read_split(directory)
    results.add_score("Spoken digits", score_nearkin([split]), 0.98)
    X, y = np.append(split.X_train, split.X_test), np.append(split.y_train, split.y_test)
    score = score_nearkin(sources.iterate_person_splits(X, y))
    results.add_score("Spoken digits, each speaker held out", score, 0.75)
    recipes = {"librosa's MFCC": speed.compute_mfccs}
    results.add_timings(speed.compare_extraction("Spoken digits", "audio", list(X), recipes))


def run_fashion_mnist(directory: Path, results: Results) -> None:
    """Classify small PNG files."""
    with tempfile.TemporaryDirectory() as destination:
        split = sources.write_fashion_files(directory, Path(destination))
        results.add_score("5,000 Fashion-MNIST PNG files", score_nearkin([split]), 0.88)
        recipes = {"scikit-image's HOG": partial(speed.compute_hogs, side=28)}
        rows = speed.compare_extraction("Fashion-MNIST", "image", split.X_train, recipes)
        results.add_timings(rows)


def run_ants_bees(directory: Path, results: Results) -> None:
    """Classify photographs, with and without the recommended encoder."""
    split, encoder = sources.read_split(directory), RECOMMENDED_ENCODERS["image"]
    results.add_score("Ants and bees, built-in features", score_nearkin([split]), None)
    results.add_score(f"Ants and bees, `{encoder}`", score_nearkin([split], encoders=encoder), 0.95)
    recipes = {"scikit-image's HOG": partial(speed.compute_hogs, side=56)}
    results.add_timings(speed.compare_extraction("Ants and bees", "image", split.X_train, recipes))


def run_actions(directory: Path, results: Results) -> None:
    """Classify the clips of a person who is held out."""
    X, y = read_directory(directory)
    score = score_nearkin(sources.iterate_person_splits(X, y))
    results.add_score("Actions, each person held out", score, 0.93)
    results.add_timings(speed.compare_extraction("Actions", "video", list(X), {}))


def run_series(results: Results) -> None:
    """Classify four data sets that come with aeon."""
    scores, peer_accuracies = [], []
    for name in sources.SERIES_NAMES:
        split = sources.read_series(name)
        padded = sources.pad_series(split)
        scores.append(score_nearkin([split], roles={0: "series"}))
        peer_accuracies.append(score_model(accuracy.create_series_peer, [padded]).accuracy)
        results.add_score(name, scores[-1], None, f"MiniROCKET: {peer_accuracies[-1]:.3f}")
        recipes = {"aeon's MiniROCKET": accuracy.create_minirocket().fit(padded.X_train).transform}
        cells = np.concatenate([padded.X_train, padded.X_test])
        results.add_timings(speed.compare_extraction(name, "series", cells, recipes))
    mean_accuracy, mean_seconds, _ = np.mean(scores, axis=0)
    mean = Score(mean_accuracy, mean_seconds, sum(score.test_count for score in scores))
    peer_mean = float(np.mean(peer_accuracies))
    target, peer = peer_mean - _MAX_SERIES_DEFICIT, f"MiniROCKET: {peer_mean:.3f}"
    results.add_score("Mean of the four series", mean, target, peer)


_RUNNERS = {
    "banking77": run_banking77,
    "spoken_digits": run_spoken_digits,
    "fashion_mnist": run_fashion_mnist,
    "ants_bees": run_ants_bees,
    "actions": run_actions,
}


def main(arguments: list[str] | None = None) -> None:
    """Run the benchmark, and print its tables."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.media", description=__doc__)
    for name in _RUNNERS:
        parser.add_argument(f"--{name.replace('_', '-')}", type=Path, metavar="DIRECTORY")
    parser.add_argument("--series", action="store_true", help="run the series that come with aeon")
    parser.add_argument("--write", action="store_true", help=f"put the tables into {PAGE.name}")
    options = parser.parse_args(arguments)
    directories = {name: path for name in _RUNNERS if (path := getattr(options, name))}
    if options.write and not (options.series and len(directories) == len(_RUNNERS)):
        parser.error("--write needs every data set, because it replaces both tables")
    if not (directories or options.series):
        parser.error(f"name a data set, as in --fashion-mnist {DEBIAN_DIRECTORY}")
    results = Results()
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="librosa")  # Some recordings are under one frame.
        try:
            for name, directory in directories.items():
                _RUNNERS[name](directory, results)
        except (InputError, MissingDataError) as error:
            parser.exit(1, f"{error}\n")
        if options.series:
            run_series(results)
    sections = {
        "accuracy": format_table(_ACCURACY_HEADER, results.accuracy_rows),
        "speed": format_table(speed.HEADER, results.speed_rows)
        + f"\n\n{describe_machine(_PACKAGES, cpu.PATH.name, 1)}",
    }
    for section, text in sections.items():
        print(f"\n{text}")
        if options.write:
            write_section(PAGE, text, section)


if __name__ == "__main__":
    main()
