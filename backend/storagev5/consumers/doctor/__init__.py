"""Finds what is wrong with a root, and mends what can be mended without loss."""

from storagev5.consumers.doctor.examination import examine
from storagev5.consumers.doctor.findings import Finding, Report
from storagev5.consumers.doctor.probing import Step, probe

__all__ = ["Finding", "Report", "Step", "examine", "probe"]
