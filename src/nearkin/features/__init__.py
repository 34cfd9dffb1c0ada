"""Feature extractors: from a text, image, recording, video or series to a row of numbers.

`extractor` defines the interface. The rows of one column form a block, which
`preprocessing.block_encoder` maps to coordinates of the embedding. Decoders and pretrained models
are imported only when a column needs them.
"""
