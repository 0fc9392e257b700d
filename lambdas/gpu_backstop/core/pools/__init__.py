"""Pools whose new instances keep failing, so that replacing them saves nothing.

1. `history`: what has each pool launched and lost?
2. `churn`: which pools churn?
3. `capping`: what is next for such a pool's cap, whose states are in `caps`, and what blocks that?
"""
