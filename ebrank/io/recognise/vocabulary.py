"""What people call their columns, in any table.

Names are compared in lower case with everything but letters and digits removed, so ``stderror``
stands for ``Std. Error`` and ``std.error``. A role lists regular expressions, the preferred first.
"""

from collections.abc import Mapping

_RATIO = "(?:or|hr|rr|oddsratio|hazardratio)"
_ERROR = "(?:se|stderr)"
_LEVEL = r"(?:[689]\d\d?)?"
_LIMIT = f"(?:{_RATIO}|beta)?{_LEVEL}(?:ci|cl|conf|confidence)?{_LEVEL}"
_LIMIT_END = f"{_LEVEL}(?:ci|cl|limit|bound|estimate)?{_LEVEL}"
# A longer name must speak of confidence: funnel plots and quartiles have limits too.
_CONFIDENCE = r"(?=.*(?:conf|9[59]|ci$|ci(?:low|up)|erci))(?!.*(?:control|pred|tile)).*"
_BUILD = r"(?:b|hg|grch|build)\d\d"
# Beside its counts, a table often has "Expected rate" or "Observed/Expected".
_NO_RATE = "(?!.*(?:rates?|ratio|rank|percent|pct)$|obs.*exp(?:ected)?$)"
_NUMBER_OF = "(?:n|no|num|numberof|total)?"

USUAL: Mapping[str, str] = {
    "id": "id rsids? rsnumber snp snpid markername markerid marker variantid variant rs unit "
    "unitid identifier geneid gene ensemblgeneid probeid probe genesymbol symbol genename name "
    "term label study hospital provider facility school",
    "estimate": "estimates? beta betahat b effects? effectsize effectestimate est coef "
    "coefficients? log2foldchange logfoldchanges? logfc (?:avg)?log2fc lfc "
    f"(?:log|ln){_RATIO} logodds thetahat theta yi pointestimate meandifference meandiff "
    "difference diff smd hedgess?g cohens?d alteffsize slope condval emmean lsmean mean average",
    "ratio": "or oddsratio(?:est)? hr hazardratio rr riskratio relativerisk rateratio irr expcoef "
    f"expb aor ahr adjusted{_RATIO}",
    "se": "se standarderrors? stderr stderror sterr sterror standarderr sebeta betase sebetahat "
    "lfcse sei secoef coefse seestimate estimatese effectse sem robustse robuststderr bse sete "
    f"sees condsd esterror stderrpred (?:log|ln){_RATIO}{_ERROR} {_ERROR}(?:log|ln)?{_RATIO} "
    f"{_RATIO}{_ERROR}",
    "variance": "variance var vi varbeta var[dg] samplingvariance",
    "sd": "sd stddev stdev std standarddeviation sigma",
    "mean": "mean average",
    "size": "n samplesize count",
    "lower": f"{_LIMIT}(?:lower|low|lo|lwr|lb|ll){_LIMIT_END} (?:l|min)9[059](?:ci)? lcl? "
    f"{_LIMIT}(?<=.)l cistart lci(?:effect)? .*lcl {_CONFIDENCE}lower.*",
    "upper": f"{_LIMIT}(?:upper|higher|high|hi|upr|up|ub|ul){_LIMIT_END} (?:u|max)9[059](?:ci)? "
    f"ucl? {_LIMIT}(?<=.)u ciend uci(?:effect)? .*ucl {_CONFIDENCE}upper.*",
    "confidence": "ci cilevel conf(?:idence)?level",
    "statistic": "z zscore zvalue zstat zstatistic zratio t tvalue tstat tstatistic tratio tscore "
    "stat statistic",
    "chi_square": "chisq chi2 chisquared? waldchisq waldchisquare",
    "p": "p pvalues? pvals? prz prt pz pt pwald prchisq",
    "log10_p": "(?:neg|minus|m|n)?log10p(?:val|value)? (?:neg|minus|m)?logp(?:val|value)? lp",
    "df": "df dof degreesoffreedom dftotal dfresidual dferror",
    "observed": f"observed obs o {_NO_RATE}{_NUMBER_OF}(?:observed|actual).* "
    f"{_NO_RATE}.*(?<!un)observed n?obs(?:events|deaths|cases) events deaths",
    "expected": f"expected exp e {_NO_RATE}{_NUMBER_OF}expected.* "
    f"{_NO_RATE}.*(?<!un)expected n?exp(?:events|deaths|cases)",
    "successes": f"{_NUMBER_OF}(?:success(?:es)?|events|hits|made|conversions|deaths) numerator "
    f"{_NUMBER_OF}(?:clicks|readmissions|complications|infections|responders|positives|wins) "
    f"{_NUMBER_OF}cases",
    "trials": f"{_NUMBER_OF}(?:trials|attempts|atbats|total) denominator n samplesize "
    f"{_NUMBER_OF}(?:patients|admissions|discharges|operations|procedures|population) "
    f"{_NUMBER_OF}cases visitors impressions",
    "chromosome": f"chromosome chrom chr chrname chr(?:om|omosome)?{_BUILD} {_BUILD}chrc? snpchr "
    "chr(?:exposure|outcome)",
    "position": "basepairlocation position pos bp chrpos location bppos basepair "
    f"(?:pos|position|bp){_BUILD} {_BUILD}pos snppos pos(?:exposure|outcome)",
    "effect_allele": "effectallele ea a1 allele1 testedallele codedallele riskallele "
    "assessedallele alt altallele effectallele(?:exposure|outcome)",
    "other_allele": "otherallele nea oa noneffectallele a2 allele2 allele0 a0 noncodedallele ref "
    "refallele otherallele(?:exposure|outcome)",
    "test": "test",
}
TEXT_ROLES = ("id", "chromosome", "effect_allele", "other_allele", "test")
# The roles that say how sure one estimate is.
COMPANIONS = ("se", "variance", "sd", "lower", "upper", "statistic", "chi_square", "p", "log10_p")

# Where no usual name is there: words that give a role away in a longer name, as in beta_ldl and
# se_ldl, and names that mean an estimate only beside a measure of its error.
ESTIMATE_WORDS = ("beta", "estimate", "effect", "est", "coef", "b", "logfc", "lfc", "mean", "score")
RATIO_WORDS = ("or", "hr", "rr", "aor", "ahr", "irr")
SE_WORDS = ("se", "sebeta", "sem")
VAGUE_ESTIMATES = "value y d g es .*rate ratio proportion prevalence smr sir ate te lift"
RATIO_PHRASES = rf"(odds|hazard|risk|rate)ratio|relativerisk|^{_RATIO}\d*ci$"

# Signs that units differ in their risks, so that their crude rates would rank them unfairly.
RISK_ADJUSTED = "expected|riskadjusted|standardi[sz]ed"
# What pandas, R and Polars call a first column that has no name.
ROW_NAMES = ("column1", "unnamed0", "x", "1", "rownames", "rowname", "row", "indexlevel0", "index")
# The ids of a table's last rows, if those are its total or its footnotes.
SUMMARY_ID = (
    r"(?i)^ *((grand )?totals?|sum|overall|all|(national )?average|national|mean|pooled"
    r"|(random|fixed|common)[ -]effects?( model)?)( \(.*\))?:? *$"
)
FOOTNOTE = r"(?i)^ *((data )?sources?|(foot)?notes?|abbreviations|key|signif\. codes) ?:|^[*†‡©].* "
