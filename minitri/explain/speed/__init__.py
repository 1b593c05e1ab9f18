"""How fast a launch will be on a named GPU, as the cost model has it.

launches.py   what is kept of a launch, and the estimate of any kernel in it
counting.py   runs a few programs on the simulator, where the data decides how long a loop is
report.py     the estimate as people read it: a roofline, the filling of the chip, and the cost of each line
notes.py      what was sampled or guessed, and what the model leaves out
padding.py    the share of each line's work that is padding
wording.py    figures and tables
ranking.py    an autotuner's configurations in the order of their estimates
remedies.py   the changes that a remark's advice stands for
advice.py     tries those changes, and keeps the advice that gains
"""
