"""`gpu-backstop test`: a marked test along each way by which the backstop reaches a person."""
