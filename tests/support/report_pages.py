"""Reading a page back."""

import html
import re


def table(page, title):
    """The rows of a section's table, as text by column."""
    section = page.partition(f"<h2>{title}</h2>")[2].partition("</section>")[0]
    rows = [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in section.split("<tr>")[1:]]
    header, *rows = [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in rows] or [[]]
    return [dict(zip(header, row)) for row in rows]
