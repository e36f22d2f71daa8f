"""The model core: a batch of Gaussian processes under bounded linear observations.

It works on any device, and knows nothing of BoTorch. Shapes use ``b`` for the batch of data sets,
``n`` for their points, ``m`` for their observations and ``d`` for the features of a point.
"""
