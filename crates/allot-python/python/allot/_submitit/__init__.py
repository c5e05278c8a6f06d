"""The plug-in for submitit, which finds it through the package's entry points.

A job is an application, and an array of single-task jobs is one array. Work has no token with which to requeue itself.
So a job that can checkpoint gets retries that only its time limit uses, and preemptions requeue it anyway.
"""
