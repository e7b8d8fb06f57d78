"""A report as one HTML file that needs no other and runs no script."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from raytrain.report.document import Code, Picture, Report, Table


def render(report: Report, basis: str) -> str:
    environment = Environment(
        loader=PackageLoader("raytrain.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.tests["kind"] = isinstance
    template = environment.get_template("report.html")
    return template.render(report=report, basis=basis, Table=Table, Picture=Picture, Code=Code)
