//! The console's files, which are part of the binary.

use super::reply::{Response, body};

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "index.html" "console.css" "icon.svg"
    "main.js" "dom.js" "cluster.js" "chart.js" "table.js" "forms.js"
    "overview.js" "topics.js" "groups.js" "records.js"
);

pub fn find(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(body(content_type, *content))
}
