from .association.genotype_files import trend_file as trend_file
from .association.power import trend_power as trend_power
from .association.power import trend_se as trend_se
from .association.trend_statistic import trend_test as trend_test
from .inflation import inflation_factor as inflation_factor
from .loci import mark_loci as mark_loci
from .loci import rank_loci as rank_loci
