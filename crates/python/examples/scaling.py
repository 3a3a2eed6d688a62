"""Tabulates the simulated decode speed of TinyLlama on a 20-core desktop, by threads and policy. It needs pandas."""

import corewise
import pandas

rows = corewise.simulate("265kf", shape="tinyllama", threads=[1, 8, 20], policy=["locality", "static"], decode=2)
print(pandas.DataFrame(rows).pivot(index="threads", columns="policy", values="median_ts").round(1))
