"""What differs between architectures: a step's inputs, the state that it leaves, and how pictures are cut."""
