#include "plumb/report.h"
#include "report/json.h"
#include "report/table.h"

namespace plumb {

using report::Json;

std::string to_text(const std::vector<Finding>& findings) {
  report::Table table({"", "", ""});
  for (const Finding& finding : findings) {
    table.add({finding.ok ? "ok" : "--", finding.subject, finding.detail});
  }
  return table.text();
}

std::string to_json(const std::vector<Finding>& findings) {
  const auto fields = [](const Finding& finding) {
    return Json::Object{
        {"subject", finding.subject}, {"ok", finding.ok}, {"detail", finding.detail}};
  };
  return Json(Json::Object{{"version", version()}, {"findings", Json::each(findings, fields)}})
      .dump();
}

}  // namespace plumb
