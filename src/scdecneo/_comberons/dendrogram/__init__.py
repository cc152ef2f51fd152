"""The gene dendrogram of DECNEO (Domanskyi et al. 2022, Scientific Reports), its bootstrap resamples and its score.

The *query genes* are the genes of interest, which are the leaves. With ``r_s(g, q)`` the similarity of the genes g and
q across the target cells of sample s (`similarity`), the modules compute, for each resample of the samples::

    M[g, q] = median_s r_s(g, q)         the profile matrix, expressed genes x query genes (`medians`)
    A[p, q] = ||M[:, p] - M[:, q]||      the distance matrix (`distances`, approximated by `count_sketch`)

`tree` clusters A and orders the leaves, and `pipeline` schedules these steps. `measures` and `network` compute values
per gene, which `scoring` combines along the leaf order. Row 0 of an array over resamples is the observed data.
"""
