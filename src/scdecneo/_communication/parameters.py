"""The thresholds of `tl.communication`."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CommunicationThresholds:
    """Thresholds for contacts on slides, for links between comberons, and for maps."""

    # --- Contacts ---
    # Two cell types meet if they have `min_contacts` contacts, and `min_contact_fraction` of the number expected by
    # chance. A few mislabeled cells give fewer.
    min_contacts: int = 10
    min_contact_fraction: float = 0.05

    # --- Links ---
    # A significant link has this many known pairs, since one pair is not a combination.
    min_link_pairs: int = 2

    # --- Maps. These four values are part of the definition of a map and its regions, and are not estimated. ---
    # Two genes are neighbors if they are within one window in more than this fraction of the resampled dendrograms.
    min_neighbor_frequency: float = 0.3
    # Regions are the DBSCAN clusters, with this `eps` and `min_samples`, of the pixels above `min_pixel_value`.
    min_pixel_value: float = 0.5
    dbscan_radius: int = 10
    dbscan_min_pixels: int = 50

    # --- Support for a region ---
    # A side of a region is supported if it has this fraction of the genes of a trusted comberon. It is empirical.
    min_comberon_fraction: float = 0.5
    # A region above this fraction of its map contains every comberon, so it is never supported.
    max_region_fraction: float = 0.5


DEFAULT_THRESHOLDS = CommunicationThresholds()
