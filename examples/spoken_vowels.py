"""Recognise eleven English vowels, and see why validation must keep each speaker's rows together.

Data: 990 utterances by 15 speakers, recorded by David Deterding (R package mlbench).
"""

from public_data import load_vowels

from nearkin import AutoKNNClassifier

sounds = load_vowels()
speaker, vowel = sounds.pop("V1").astype(int), sounds.pop("Class")
is_train = speaker < 10

# Each speaker says each vowel six times, so a row's nearest neighbours are its own repeats.
# By default those are detected and held out together. With the speakers as `groups`, a row is
# validated only by other speakers' rows.
for name, groups in (
    ("Each row on its own", range(is_train.sum())),
    ("Detected repeats", None),
    ("Grouped by speaker", speaker[is_train]),
):
    model = AutoKNNClassifier().fit(sounds[is_train], vowel[is_train], groups=groups)
    score = model.score(sounds[~is_train], vowel[~is_train])
    print(f"{name}: expects {model.validation_score_:.0%}", end=" ")
    print(f"and gets {score:.0%} on five new speakers, with k = {model.k_}.")
