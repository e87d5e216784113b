"""The item attributes that a feature set enables."""

from sessionrank.config.feature_sets import FeatureSet
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.ids import UNKNOWN
from sessionrank.errors import ConfigError


def select_attributes(feature_set: FeatureSet, catalogue: Catalogue) -> Catalogue:
    if not feature_set.attributes:
        return catalogue.drop_attributes()
    if not feature_set.leave_out or not len(catalogue.categories):
        return catalogue
    for category in feature_set.leave_out:
        if catalogue.find_categories([category])[0] == UNKNOWN:
            raise ConfigError(f"The feature set leaves out category '{category}', which no item has.")
    return catalogue.drop_categories(feature_set.leave_out)
