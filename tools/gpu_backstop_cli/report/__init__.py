"""`gpu-backstop report`: what failures have cost."""
