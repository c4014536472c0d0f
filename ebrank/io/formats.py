"""The table of formats: which column plays which role. To add a format, add a row to FORMATS.

Names are compared in lower case with everything but letters and digits removed, so ``stderror``
stands for ``Std. Error`` and ``std.error``. A role lists regular expressions, the preferred first.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from ebrank.core.errors import InputError

_RATIO = "(?:or|hr|rr|oddsratio|hazardratio)"
_LIMIT = f"(?:{_RATIO}|beta)?(?:9[059])?(?:ci|cl|conf|confidence)?(?:9[059])?"
_LIMIT_END = "(?:9[059])?(?:ci|cl|limit|bound|confidence(?:limit|interval)|estimate)?(?:9[059])?"
# Beside its counts, a table often has "Expected rate" or "Observed/Expected".
_NO_RATE = "(?!.*(?:rates?|ratio|rank|percent|pct)$|obs.*exp(?:ected)?$)"

# The usual names. A format's own come first.
USUAL: Mapping[str, str] = {
    "id": "id rsids? rsnumber snp snpid markername markerid marker variantid variant rs unit "
    "unitid identifier geneid gene ensemblgeneid probeid probe genesymbol symbol genename name "
    "term label study hospital provider facility school",
    "estimate": "estimates? beta betahat b effects? effectsize effectestimate est coef "
    "coefficients? log2foldchange logfc (?:avg)?log2fc lfc "
    "(?:log|ln)(?:or|hr|rr|oddsratio|hazardratio) "
    "logodds thetahat theta yi pointestimate meandifference meandiff difference diff smd slope "
    "condval emmean lsmean mean average",
    "ratio": "or oddsratio hr hazardratio rr riskratio relativerisk rateratio irr expcoef expb "
    "aor ahr adjusted(?:or|hr)",
    "se": "se standarderrors? stderr stderror sterr sterror standarderr sebeta betase sebetahat "
    "lfcse sei secoef coefse seestimate estimatese effectse sem robustse robuststderr bse sete "
    "condsd "
    "(?:log|ln)(?:or|hr|rr)se se(?:log|ln)?(?:or|hr|rr) (?:or|hr|rr)se",
    "variance": "variance var vi varbeta samplingvariance",
    "sd": "sd stddev stdev std standarddeviation sigma",
    "mean": "mean average",
    "size": "n samplesize count",
    "lower": f"{_LIMIT}(?:lower|low|lo|lwr|lb|ll){_LIMIT_END} l9[059](?:ci)? lcl? lci "
    f"{_LIMIT}(?<=.)l",
    "upper": f"{_LIMIT}(?:upper|higher|high|hi|upr|up|ub|ul){_LIMIT_END} u9[059](?:ci)? ucl? uci "
    f"{_LIMIT}(?<=.)u",
    "ratio_and_interval": f"{_RATIO}(?:9[059])?ci",
    "estimate_and_interval": "(?:estimate|beta|effect|coef|coefficient|difference)(?:9[059])?ci",
    "interval": f"{_RATIO}?(?:9[059])?(?:ci|confidenceinterval|confint)(?:9[059])?",
    "statistic": "z zscore zvalue zstat zstatistic zratio t tvalue tstat tstatistic tratio tscore "
    "stat statistic",
    "chi_square": "chisq chi2 chisquared? waldchisq waldchisquare",
    "p": "p pvalues? pvals? prz prt pz pt pwald prchisq",
    "log10_p": "(?:neg|minus|m|n)?log10p(?:val|value)? (?:neg|minus|m)?logp(?:val|value)? lp",
    "df": "df dof degreesoffreedom dftotal dfresidual dferror",
    "observed": f"observed obs o {_NO_RATE}(?:n|num|numberof)?(?:observed|actual).* "
    f"{_NO_RATE}.*(?<!un)observed n?obs(?:events|deaths|cases) events deaths",
    "expected": f"expected exp e {_NO_RATE}(?:n|num|numberof)?expected.* "
    f"{_NO_RATE}.*(?<!un)expected n?exp(?:events|deaths|cases)",
    "successes": "(?:n|num|numberof)?(?:success(?:es)?|events|hits|made|conversions|deaths) "
    "numerator clicks readmissions complications",
    "trials": "(?:n|num|numberof)?(?:trials|attempts|atbats|total) denominator n samplesize "
    "(?:n|num|numberof|total)?(?:patients|admissions|discharges|operations|procedures|cases) "
    "visitors impressions",
    "chromosome": "chromosome chrom chr chrname",
    "position": "basepairlocation position pos bp chrpos location bppos",
    "effect_allele": "effectallele ea a1 allele1 testedallele codedallele riskallele alt altallele",
    "other_allele": "otherallele nea oa noneffectallele a2 allele2 allele0 a0 noncodedallele ref "
    "refallele",
    "alleles": "alleles",
    "test": "test",
}
# In order of preference: what PLINK and REGENIE call the test of the variant itself.
MAIN_TESTS = ("ADD", "ADD-CONDTL", "ADD-(?!INT).*", "TREND", "(DOM|REC|HET)(-CONDTL)?")
# Signs that units differ in their risks, so that their crude rates would rank them unfairly.
RISK_ADJUSTED = "expected|riskadjusted|standardi[sz]ed"
# What pandas, R and Polars call a first column that has no name.
ROW_NAMES = ("column1", "unnamed0", "x", "1", "rownames", "rowname", "row", "indexlevel0", "index")

# Where no usual name is there: words that give a role away in a longer name, as in beta_ldl and
# se_ldl, and names that mean an estimate only beside a measure of its error.
ESTIMATE_WORDS = ("beta", "estimate", "effect", "est", "coef", "b", "logfc", "mean", "score")
RATIO_WORDS = ("or", "hr", "rr")
SE_WORDS = ("se", "stderror", "sebeta", "sem")
VAGUE_ESTIMATES = ("value", "y", "rate", "ratio", "proportion", "smr", "sir", "ate", "te", "lift")

_NUMBER = r"([-+−]?\d*\.?\d+(?:[eE][-+]?\d+)?)"
_LIMITS = rf"[(\[]?\s*{_NUMBER}\s*(?:,|;|to|–|—|-)\s*{_NUMBER}\s*[)\]]?\s*$"
_WITH_LIMITS = rf"^\s*{_NUMBER}\s*[(\[]{_LIMITS}"
# Roles whose cells hold several others.
COMPOUNDS = {
    "ratio_and_interval": (_WITH_LIMITS, ("ratio", "lower", "upper")),
    "estimate_and_interval": (_WITH_LIMITS, ("estimate", "lower", "upper")),
    "interval": (f"^{_LIMITS}", ("lower", "upper")),
    "alleles": (r"^(\w+)[,/](\w+)$", ("effect_allele", "other_allele")),
}
TEXT_ROLES = ("id", "chromosome", "effect_allele", "other_allele", "test", *COMPOUNDS)

# The roles that a format packs into other columns, each with a label and its values.
Packed = Mapping[str, tuple[str, pl.Expr]]
# Takes the names by their plain form, and the column that the user chose as the estimate.
Unpack = Callable[[Mapping[str, str], str | None], Packed]


@dataclass(frozen=True)
class Format:
    """A program's output: the names that give it away, and those it uses in its own way."""

    name: str
    signature: str
    roles: Mapping[str, str] = field(default_factory=dict)
    unpack: Unpack | None = None
    genetic: bool = True
    #: The row does not apply if the user chooses another estimate than its own.
    own_estimate_only: bool = False

    def names(self, role: str) -> str:
        """The names of a role, its own before the usual ones. An empty entry rules the role out."""
        own = self.roles.get(role)
        if own == "" or (own and self.own_estimate_only and role != "id"):
            return own
        return f"{own or ''} {USUAL[role]}"


def _inside(source: str, pattern: str, roles: Sequence[str]) -> Unpack:
    def unpack(names: Mapping[str, str], chosen: str | None) -> Packed:
        parts = pl.col(names[source]).cast(pl.String).str.extract_groups(pattern)
        return {role: (names[source], parts.struct[n]) for n, role in enumerate(roles)}

    return unpack


def _other_of_two(names: Mapping[str, str], chosen: str | None) -> Packed:
    """PLINK 2 tests REF in some rows and ALT in others."""
    if not {"ref", "alt"} <= names.keys():
        return {}
    a1, ref, alt = (pl.col(names[name]) for name in ("a1", "ref", "alt"))
    return {"other_allele": ("REF or ALT", pl.when(a1 == ref).then(alt).otherwise(ref))}


def _vcf_sample(names: Mapping[str, str], chosen: str | None) -> Packed:
    """The values are in the trait's column, in the order that FORMAT gives for that row."""
    columns = list(names.values())
    traits = columns[columns.index(names["format"]) + 1 :]
    traits = [chosen] if chosen in traits else traits
    if len(traits) != 1:
        raise InputError(
            f"This VCF has {len(traits)} traits ({', '.join(traits[:5])}), where one is needed. "
            "Name one as the estimate (--estimate)."
        )
    keys, values = (pl.col(name).str.split(":") for name in (names["format"], traits[0]))

    def entry(key: str) -> tuple[str, pl.Expr]:
        place = keys.list.eval(pl.element() == key).list.arg_max()
        value = values.list.get(place, null_on_oob=True)
        return f"{key} of {traits[0]}", pl.when(keys.list.contains(key)).then(value)

    roles = {"estimate": "ES", "se": "SE", "statistic": "EZ", "log10_p": "LP"}
    return {role: entry(key) for role, key in roles.items()}


_VARIANT = ("chromosome", "position", "other_allele", "effect_allele")

# The first row whose signature is all there is taken.
FORMATS = (
    Format("GWAS-VCF", "chrom pos ref alt info format", unpack=_vcf_sample),
    Format(
        "GWAS Catalog harmonised",
        "hmeffectallele hmbeta|hmoddsratio",
        {
            "id": "hmrsid hmvariantid",
            "estimate": "hmbeta",
            "ratio": "hmoddsratio",
            "lower": "hmcilower",
            "upper": "hmciupper",
            "chromosome": "hmchrom",
            "position": "hmpos",
            "effect_allele": "hmeffectallele",
            "other_allele": "hmotherallele",
        },
        own_estimate_only=True,
    ),
    Format("GWAS-SSF", "basepairlocation effectallele", {"id": "rsid variantid"}),
    Format("PLINK 2", "id a1 obsct", {"other_allele": "omitted ax"}, _other_of_two),
    Format("PLINK 1.9", "chr snp bp nmiss|fa"),
    Format("REGENIE", "genpos id allele0 allele1", {"position": "genpos"}),
    Format(
        "SAIGE",
        "allele1 allele2 a[cf]allele2",
        {
            "id": "markerid rsid snpid",
            "effect_allele": "allele2",
            "other_allele": "allele1",
            "statistic": "",
            "variance": "",
        },
    ),
    Format(
        "BOLT-LMM",
        "snp allele1 allele0 pboltlmm(inf)?|plinreg",
        {"p": "pboltlmminf pboltlmm plinreg"},
    ),
    Format("METAL", "allele1 allele2 direction", {"id": "markername"}),
    Format("fastGWA", "chr snp pos a1 a2 af1", {"statistic": ""}),
    Format("GCTA", "chr snp bp a1 freq b"),
    Format("GEMMA", "rs ps allele1 allele0", {"position": "ps", "p": "pwald plrt pscore"}),
    Format(
        "SNPTEST",
        "rsid allelea alleleb",
        {
            "id": "rsid alternateids id",
            "estimate": ".*frequentistadd.*beta1.*",
            "se": ".*frequentistadd.*se1.*",
            "p": ".*frequentistaddwaldpvalue.* .*frequentistadd.*pvalue.*",
            "ratio": "",
            "effect_allele": "alleleb",
            "other_allele": "allelea",
        },
    ),
    Format("daner", r"snp a1 frqa\d+ frqu\d+"),
    Format("LDSC", "snp a1 a2 z n"),
    Format(
        "FinnGen",
        "ref alt sebeta|allinvvarmetasebeta",
        {
            "estimate": "allinvvarmetabeta beta",
            "se": "allinvvarmetasebeta sebeta",
            "p": "allinvvarmetap pval",
            "log10_p": "allinvvarmetamlogp mlogp",
        },
    ),
    Format(
        "Neale lab",
        "variant minorallele",
        unpack=_inside("variant", "^([^:]+):([^:]+):([^:]+):([^:]+)$", _VARIANT),
    ),
    Format("GWAMA", "rsnumber referenceallele", {"effect_allele": "referenceallele"}),
    Format(
        "EPACTS",
        "chrom beg|begin markerid",
        unpack=_inside("markerid", r"^([^:]+):(\d+)_([^/]+)/([^_]+)", _VARIANT),
    ),
    Format("DESeq2", "basemean log2foldchange", genetic=False),
    Format("lme4", "term group|grpvar level|grp", {"id": "level grp"}, genetic=False),
    Format("limma", "logfc t pvalue", {"estimate": "logfc"}, genetic=False),
)
PLAIN = Format("plain table", "", genetic=False)
