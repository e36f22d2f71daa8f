"""Draws one bounded coordinate after another, with importance weights.

``tilting`` turns such draws into exact ones by rejection, and ``integration`` averages them.
"""
