"""The core: runners, samplers, the recording, the protocol, the evidence, the verdict and the plots.

It imports nothing of the other folders. docs/code.md is its map.
"""
