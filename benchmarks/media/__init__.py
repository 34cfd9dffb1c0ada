"""Accuracy and extraction speed on text, images, audio, video and series."""
