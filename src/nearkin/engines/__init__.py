"""The CPU search engines, which implement `engine.Engine` on top of `kernels`.

For dense rows: `brute_force`, `kd_tree_engine`, and `quantized_engine` with its `projection`. For
other inputs: `sparse`, `vp_tree` and `precomputed`. Engines are immutable; `segmented` combines
several to add and remove rows. `search.engine_selection` selects among them.
"""
