"""Classify photographs of clothes, and draw the most similar ones for a few of them.

Data: Fashion-MNIST, 70,000 images of 28 x 28 pixels, by Han Xiao, Kashif Rasul and Roland Vollgraf
of Zalando Research (MIT licence).
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from public_data import load_fashion_mnist

from nearkin import Index, KNeighborsClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=60_000, help="the number of training images")
row_count = parser.parse_args().rows
images, labels = (array[:row_count] for array in load_fashion_mnist("train"))
new_images, new_labels = (array[: row_count // 6] for array in load_fashion_mnist("t10k"))

for metric in ("euclidean", "manhattan"):
    model = KNeighborsClassifier(5, weights="distance", metric=metric).fit(images, labels)
    print(f"Accuracy, {metric}: {model.score(new_images, new_labels):.1%}")

# A search for similar items needs no labels.
_, ids = Index(images, metric="cosine").query(new_images[:6], k=8)
grid = [
    [query, *images[neighbor_ids]] for query, neighbor_ids in zip(new_images, ids, strict=False)
]
plt.figure()
plt.imshow(np.block([[image.reshape(28, 28) for image in row] for row in grid]), cmap="binary")
plt.axvline(27.5)
plt.axis("off")
plt.title("A new image, then its eight nearest")
plt.savefig("similar_clothes.png")
print("Wrote similar_clothes.png.")
