"""Extractors that use a pretrained Hugging Face model.

`checkpoint` locates and verifies the files, `networks` runs them with PyTorch, and `extractors`
feeds them cells. Nothing is imported or downloaded until a cell has to be encoded.
"""
