"""From bytes to pixels: decoding, the cache, and Pillow images that read through it."""
