"""The datasets that can be loaded by name. Imports only the standard library."""

from dataclasses import dataclass

from distbench.core.errors import make_unknown_name_error


@dataclass(frozen=True)
class RegistryEntry:
    """A named dataset. Published copies differ, so `targets` and `positives` list the variants."""

    name: str
    openml_id: int | None  # None for a synthetic dataset
    row_count: int
    positive_count: int
    targets: tuple[str, ...]
    positives: tuple[str, ...]  # the first of these that occurs is the positive label
    description: str
    group: str | None = None
    drop: tuple[str, ...] = ()  # dropped if the copy has them
    published_column_names: tuple[str, ...] = ()  # of the columns that OpenML calls V1, V2, ...


_TRUE_LABELS = ("true", "Y", "yes", "1")
_DEFECT_TARGETS = ("defects", "c", "Defective", "problems")
_NASA_DESCRIPTION = "Software defects (NASA Metrics Data Program)"
_CLASS_TARGETS = ("class",)
_BANK_MARKETING_COLUMNS = (
    *("age", "job", "marital", "education", "default", "balance", "housing", "loan", "contact"),
    *("day", "month", "duration", "campaign", "pdays", "previous", "poutcome"),
)

# fmt: off
_ENTRIES = (
    RegistryEntry("toy_fraud", None, 3000, 120, ("fraud",), ("yes",),
                  "Generated card payments, with categories and missing values"),
    RegistryEntry("toy_credit", None, 3000, 240, ("default",), ("1",),
                  "Generated loans, with smooth effects and missing values"),
    RegistryEntry("toy_faults", None, 2400, 72, ("fault",), ("1",),
                  "Generated sensor readings, with faults in two small corners"),
    RegistryEntry("creditcard", 1597, 284_807, 492, _CLASS_TARGETS, ("1",),
                  "Card fraud (Dal Pozzolo, Caelen, Johnson, Bontempi)", drop=("Time",)),
    RegistryEntry("pc2", 1069, 5589, 23, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("mc1", 1056, 9466, 68, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("satellite", 40900, 5100, 75, ("Target",), ("Anomaly",),
                  "Anomalies in Landsat images (Goldstein, Uchida)"),
    RegistryEntry("aps_failure", 41138, 76_000, 1375, _CLASS_TARGETS, ("pos",),
                  "Air pressure failures in trucks (Scania)"),
    RegistryEntry("mammography", 310, 11_183, 260, _CLASS_TARGETS, ("1",),
                  "Calcifications in mammograms (Woods et al.)"),
    RegistryEntry("oil_spill", 311, 937, 41, _CLASS_TARGETS, ("1",),
                  "Oil spills in radar images (Kubat, Holte, Matwin)"),
    RegistryEntry("wilt", 40983, 4839, 261, _CLASS_TARGETS, ("2", "w"), "Diseased trees (Johnson)"),
    RegistryEntry("sick", 38, 3772, 231, _CLASS_TARGETS, ("sick",),
                  "Thyroid disease (Garavan Institute, Quinlan)"),
    RegistryEntry("ozone_8hr", 1487, 2534, 160, _CLASS_TARGETS, ("2", "1"),
                  "Ozone days (Zhang, Fan, Yuan)", drop=("Date",)),
    RegistryEntry("pc1", 1068, 1109, 77, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("pc3", 1050, 1563, 160, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("diabetes_130", 4541, 101_766, 11_357, ("readmitted",), ("<30",),
                  "Readmission within 30 days (Strack et al.)", group="patient_nbr"),
    RegistryEntry("bank_marketing", 1461, 45_211, 5289, ("y", "Class"), ("yes", "2"),
                  "Term deposits sold by telephone (Moro, Cortez, Rita)", drop=("duration", "V12"),
                  published_column_names=_BANK_MARKETING_COLUMNS),
    RegistryEntry("pc4", 1049, 1458, 178, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("churn", 40701, 5000, 707, _CLASS_TARGETS, _TRUE_LABELS,
                  "Telephone customers who leave (MLC++)", drop=("phone_number",)),
    RegistryEntry("kc1", 1067, 2109, 326, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("jm1", 1053, 10_885, 2106, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("kc2", 1063, 522, 107, _DEFECT_TARGETS, _TRUE_LABELS, _NASA_DESCRIPTION),
    RegistryEntry("credit_default_taiwan", 42477, 30_000, 6636,
                  ("default payment next month", "default.payment.next.month", "y"), ("1",),
                  "Credit card default (Yeh, Lien)"),
    RegistryEntry("blood_transfusion", 1464, 748, 178, ("Class", "target"), ("2", "1"),
                  "Repeat blood donors (Yeh, Yang, Ting)"),
    RegistryEntry("adult", 1590, 48_842, 11_687, ("class", "income"), (">50K",),
                  "Income above $50,000 (Becker, Kohavi)"),
    RegistryEntry("phoneme", 1489, 5404, 1586, _CLASS_TARGETS, ("2", "1"),
                  "Oral and nasal vowels (ELENA project)"),
    RegistryEntry("credit_g", 31, 1000, 300, _CLASS_TARGETS, ("bad",), "German credit (Hofmann)"),
    RegistryEntry("pima_diabetes", 37, 768, 268, ("class", "diabetes"),
                  ("tested_positive", "pos", "1"), "Diabetes (NIDDK, Smith et al.)"),
    RegistryEntry("ionosphere", 59, 351, 126, _CLASS_TARGETS, ("b",),
                  "Bad radar returns (Sigillito et al.)"),
    RegistryEntry("spambase", 44, 4601, 1813, _CLASS_TARGETS, ("1",),
                  "Spam (Hopkins, Reeber, Forman, Suermondt)"),
)
# fmt: on

SMOKE_DATASETS = [entry.name for entry in _ENTRIES if entry.openml_id is None]
PUBLIC_DATASETS = [entry.name for entry in _ENTRIES if entry.openml_id is not None]


def list_entries() -> tuple[RegistryEntry, ...]:
    """Return the synthetic datasets, then the public ones by ascending positive rate."""
    return _ENTRIES


def get_entry(name: str) -> RegistryEntry:
    """Return the entry called `name`, or raise InputError with the nearest name."""
    by_name = {entry.name: entry for entry in _ENTRIES}
    if name not in by_name:
        raise make_unknown_name_error("dataset", name, by_name)
    return by_name[name]
