"""From a Redis or its dump to what holds its memory, what would free it, and what keeps it busy.

`audit.py` runs the stages in this order. Each returns its result, and the next takes it.

    sources/    read keys from a server (live/) or a dump (dump/)
    families/   count the keys into families by name, and sample each family
    memory/     price each family, and hold the sum against the source's own total
    cleanups/   find what the data itself records as over
    questions/  state the facts about every other large family, for its owner to judge
    tuning/     try settings and rewrites on what the cleanups leave
    activity/   add up a server's statistics and its slow log, and name the lever for each cost
    report/     show and save the rows that `records.py` defines

A *weight* is a source's own figure for some keys' bytes. A *rebuild* is what a sample of them takes
on a private server. A family's *size* is worked out from the two.
"""
