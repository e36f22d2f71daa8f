"""What a duel is worth: each formula once, its maximiser, and the BoTorch classes over them."""
