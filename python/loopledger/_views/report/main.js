const data = pageData();
document.title = reportTitle(data);
document.body.append(reportView(data));
