"""A week with a backtest: run, label, edit, dry run, backtest, and read the report.

Run it with `python examples/backtest/week.py [DOCUMENTS]`. It writes `mailroom.db` and `report.html`.
"""

import sys
from datetime import timedelta

import loopledger
from mailroom import SENT, SORT, documents, mailroom

store = loopledger.Store("mailroom.db")
mail = documents(int(sys.argv[1]) if sys.argv[1:] else 2000)

# Monday to Thursday: the mailroom does its work.
for result in mailroom().map([document for document, _ in mail], store=store, key=lambda each: each.id):
    assert result.status == "Success", result.error
week = store.select(workflow="mailroom", since=timedelta(days=7))

# On Friday, the true kinds are known.
labels = {document.id: kind for document, kind in mail}


def sorted_right(result: loopledger.Result) -> bool:
    return bool(result.output["kind"] == labels[result.read("input.id")])


wrong = [row for row in week.rows() if row["output"]["kind"] != labels[row["input"]["id"]]]
print(f"{len(wrong)} documents were sorted wrongly, such as: {wrong[0]['input']['text'][:30]}...\n")

# They are all bad scans, so the prompt gets a hint, for scans only.
new = mailroom(sort_prompt=SORT + "{{#if scanned}} This is a scan: a zero may stand for an o.{{/if}}")
print(new.backtest(week, dry_run=True), "\n")

sent = len(SENT)
report = new.backtest(week, name="scan-hint", score={"sorted_right": sorted_right})
print(report)
print(f"Mails sent by the backtest: {len(SENT) - sent}")
report.save("report.html")
