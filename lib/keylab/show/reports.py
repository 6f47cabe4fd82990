"""Write a result's report, in the format that the file's suffix asks for."""

from keylab.results.files import FilePath, write_atomically
from keylab.results.measurements import Measurements
from keylab.show import html_report, markdown_report, pages


def write(result: Measurements, path: FilePath) -> None:
    report = markdown_report if pages.is_markdown(path) else html_report
    write_atomically(path, report.page(result))
