"""The review gallery: a local web page that shows a run's results and lets a reviewer override poses."""
