"""Decoders: from a local file or an array to pixels, audio samples or video frames.

A file's format is detected from its content. Each decoder reduces its input as it reads, so memory
does not grow with the duration, and raises `UnreadableCellError` for anything that it cannot use.
"""
