"""Atomic file writes, and the model file format.

`codec` serializes a tree of values to JSON and arrays, and `model_file` stores those as safetensors
with a version and a checksum. On loading, `migrations` upgrades older versions and `field_reader`
validates each field. Each kind of model defines its own fields: see docs/model-file.md.
"""
