from distbench.report.render.blocks import ReportSummary, Section, Table
from distbench.report.view import View


class BaseRateView(View):
    definitions, limitations = "", ["It is only a mean."]

    def build_summary(self):
        return ReportSummary("How rare?", [f"The rate is {self.results['rate'].mean():.3f}."], [])

    def build_sections(self):
        return [Section("Method", ["Counting."])]

    def describe_changes(self, matches, before_label, after_label):
        return "", Table([], "", [])

    def build_mlflow_children(self):
        return {"rate": self.results["rate"].mean()}, []


VIEW = BaseRateView
