"""What differs between model architectures: the decoder's inputs, its cached state, and how pictures are tiled."""
