"""The table of formats: which column plays which role. To add a format, add a row to FORMATS.

Names are written as in ``vocabulary.py``, and a format's own come before the usual ones.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.recognise.packed import Column, Columns, parts_of
from ebrank.io.recognise.vocabulary import USUAL

# In order of preference: what PLINK and REGENIE call the test of the variant itself.
MAIN_TESTS = ("ADD", "ADD-CONDTL", "ADD-(?!INT).*", "TREND", "(DOM|REC|HET)(-CONDTL)?")

# Takes the names by their plain form, and the column that the user chose as the estimate.
Unpack = Callable[[Mapping[str, str], str | None], Columns]


@dataclass(frozen=True)
class Format:
    """A program's output: the names that give it away, and those it uses in its own way."""

    name: str
    signature: str
    roles: Mapping[str, str] = field(default_factory=dict)
    #: Gives the roles that have no column of their own.
    unpack: Unpack | None = None
    #: Usual names that mean something else here.
    ignored: str = ""
    genetic: bool = True
    #: The row does not apply if the user chooses another estimate than its own.
    own_estimate_only: bool = False

    def names(self, role: str) -> str:
        """The names of a role, the preferred first."""
        own = self.roles.get(role, "")
        return own if own and self.own_estimate_only and role != "id" else f"{own} {USUAL[role]}"


def _inside(source: str, pattern: str, roles: Sequence[str]) -> Unpack:
    return lambda names, chosen: parts_of(names[source], pattern, roles)


def _one_step(names: Mapping[str, str], chosen: str | None) -> Columns:
    """A score U with variance V estimates the effect as U/V, with variance 1/V."""
    if chosen:
        return {}
    score, variance = (pl.col(names[n]).cast(float, strict=False) for n in ("score", "var"))
    return {
        "estimate": Column("SCORE/VAR", score / variance),
        "se": Column("1/√VAR", variance**-0.5),
    }


def _other_of_two(names: Mapping[str, str], chosen: str | None) -> Columns:
    """PLINK 2 tests REF in some rows and ALT in others."""
    if not {"ref", "alt"} <= names.keys():
        return {}
    a1, ref, alt = (pl.col(names[name]) for name in ("a1", "ref", "alt"))
    return {"other_allele": Column("REF or ALT", pl.when(a1 == ref).then(alt).otherwise(ref))}


def _vcf_sample(names: Mapping[str, str], chosen: str | None) -> Columns:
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

    def entry(key: str) -> Column:
        place = keys.list.eval(pl.element() == key).list.arg_max()
        value = values.list.get(place, null_on_oob=True)
        return Column(f"{key} of {traits[0]}", pl.when(keys.list.contains(key)).then(value))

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
    Format("PLINK 1.9 TDT", "chr snp a1 t u", ignored="t"),
    Format("REGENIE", "genpos id allele0 allele1", {"position": "genpos"}),
    Format(
        "SAIGE",
        "allele1 allele2 a[cf]allele2",
        {"id": "markerid rsid snpid", "effect_allele": "allele2", "other_allele": "allele1"},
        ignored="tstat var",
    ),
    Format(
        "BOLT-LMM",
        "snp allele1 allele0 pboltlmm(inf)?|plinreg",
        {"p": "pboltlmminf pboltlmm plinreg"},
    ),
    Format("METAL", "allele1 allele2 direction", {"id": "markername"}),
    Format("fastGWA", "chr snp pos a1 a2 af1", ignored="t"),
    Format("GCTA", "chr snp bp a1|refa freq b", {"effect_allele": "refa"}),
    Format("GEMMA", "rs ps allele1 allele0", {"position": "ps", "p": "pwald plrt pscore"}),
    Format(
        "SNPTEST",
        "rsid allelea alleleb",
        {
            "id": "rsid alternateids id",
            "estimate": ".*frequentistadd.*beta1.*",
            "se": ".*frequentistadd.*se1.*",
            "p": ".*frequentistaddwaldpvalue.* .*frequentistadd.*pvalue.*",
            "effect_allele": "alleleb",
            "other_allele": "allelea",
        },
        ignored=".*or(lower|upper)?",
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
    # Its OR_se is (OR − lower limit)/1.96, which is on neither scale.
    Format(
        "GWAMA", "rsnumber referenceallele", {"effect_allele": "referenceallele"}, ignored="orse"
    ),
    Format(
        "EPACTS",
        "chrom beg|begin markerid",
        unpack=_inside("markerid", r"^([^:]+):(\d+)_([^/]+)/([^_]+)", _VARIANT),
    ),
    Format(
        "GMMAT",
        "snp af score var pval",
        {"effect_allele": "alt a2", "other_allele": "ref a1"},
        _one_step,
    ),
    Format("GENESIS", "variantid chr pos alleleindex"),
    Format("Hail", "locus alleles", unpack=_inside("alleles", r"^\W+(\w+)\W+(\w+)", _VARIANT[2:])),
    Format(
        "GTEx",
        "variantid slope slopese",
        {"p": "pvalnominal"},
        _inside("variantid", r"^(\w+?)_(\d+)_([A-Z]+)_([A-Z]+)", _VARIANT),
    ),
    Format("DESeq2", "basemean log2foldchange", genetic=False),
    Format("lme4", "term group|grpvar level|grp", {"id": "level grp"}, genetic=False),
    Format("limma", "logfc t pvalue", {"estimate": "logfc"}, genetic=False),
    # Its Beta is standardised, and its se is that of B.
    Format("SPSS", "b stderror beta", {"p": "sig"}, ignored="beta", genetic=False),
)
PLAIN = Format("plain table", "", genetic=False)
