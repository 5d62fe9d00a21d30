"""The supervisor process and its front ends. It never imports numpy, tokenizers or cupy."""
