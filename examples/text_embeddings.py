"""Certify generated text: any function from a batch of rows to vectors can be the features.

Needs the ``features`` extra, and downloads sentence-transformers/all-MiniLM-L6-v2.
"""

import numpy as np
import torch
import transformers

import jaxbound as jb

NAME = "sentence-transformers/all-MiniLM-L6-v2"
PRODUCTS = ("kettle", "lamp", "bicycle", "jacket", "keyboard", "tent", "blender", "backpack")
PRAISE = ("works perfectly", "is worth every penny", "arrived early and looks great")
COMPLAINTS = ("broke within a week", "never arrived", "is the worst thing I have bought")

tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
network = transformers.AutoModel.from_pretrained(NAME, use_safetensors=True).eval()


def sentence_vectors(texts: list[str]) -> torch.Tensor:
    """The mean over each text's own tokens, at unit length. Padding does not change it."""
    tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        states = network(**tokens).last_hidden_state
    return torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(dim=1))


def reviews(seed: int, opinions: tuple[str, ...], count: int = 1000) -> list[str]:
    choose = np.random.default_rng(seed).choice
    return [f"The {choose(PRODUCTS)} {choose(opinions)}." for _ in range(count)]


data = reviews(0, PRAISE + COMPLAINTS)
writers = {"faithful": reviews(1, PRAISE + COMPLAINTS), "flattering": reviews(2, PRAISE)}
unit_ball = jb.Ball(0, 1, shape=(network.config.hidden_size,))
result = jb.compare(data, writers, unit_ball, 0.05, distance="energy", features=sentence_vectors)
print(result)
print("What the flattering writer lacks most:", data[result["flattering"].examples.lacking[0]])
