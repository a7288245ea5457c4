"""Does running it again leave the same result?"""
