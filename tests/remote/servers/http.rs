//! Just enough of HTTP/1.1 to serve files, or to stand in front of another server, and to fail in chosen ways.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

/// By their names in lower case.
type Headers = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Headers,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

/// What becomes of a request.
#[derive(Clone, Debug)]
pub enum Fault {
    None,
    /// The connection closes, and the request is not carried out.
    Drop,
    /// It is carried out, and the connection closes with no reply.
    LoseReply,
    /// The connection closes after so many bytes of the body.
    Cut(usize),
    /// It stays silent after so many, until the client leaves.
    Stall(usize),
    /// This is the reply, and the request is not carried out.
    Answer(Reply),
}

type Faults = Arc<dyn Fn(&Request) -> Fault + Send + Sync>;

/// A server, which lasts as long as the process.
pub struct Server {
    /// Such as `http://127.0.0.1:4321`.
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    faults: Mutex<Faults>,
    requests: Mutex<Vec<Request>>,
    sent_bytes: AtomicU64,
    connections: AtomicU64,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            answer: Box::new(answer),
            faults: Mutex::new(Arc::new(|_| Fault::None)),
            requests: Mutex::default(),
            sent_bytes: AtomicU64::default(),
            connections: AtomicU64::default(),
        });
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), shared: Arc::clone(&shared) };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                shared.connections.fetch_add(1, SeqCst);
                thread::spawn(move || shared.serve(&stream));
            }
        });
        server
    }

    /// A proxy for the server at `address`.
    pub fn before(address: &str) -> Self {
        let address = address.to_owned();
        Self::start(move |request| request.send(&address).unwrap_or_else(|_| Reply::new(502, "")))
    }

    /// Decides from now on what becomes of each request. `choose` may also wait, or change what is served.
    pub fn fail(&self, choose: impl Fn(&Request) -> Fault + Send + Sync + 'static) {
        *self.shared.faults.lock().unwrap() = Arc::new(choose);
    }

    /// Gives each of `faults` in turn to the requests that `is_chosen` takes, and then none.
    pub fn fail_in_turn(
        &self,
        faults: Vec<Fault>,
        is_chosen: impl Fn(&Request) -> bool + Send + Sync + 'static,
    ) {
        let faults = Mutex::new(faults.into_iter());
        self.fail(move |request| {
            is_chosen(request).then(|| faults.lock().unwrap().next()).flatten().unwrap_or(Fault::None)
        });
    }

    pub fn mend(&self) {
        self.fail(|_| Fault::None);
    }

    /// The requests since the last call, without their bodies.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }

    /// The bytes of all bodies that it began to send.
    pub fn sent_bytes(&self) -> u64 {
        self.shared.sent_bytes.load(SeqCst)
    }

    pub fn connections(&self) -> u64 {
        self.shared.connections.load(SeqCst)
    }
}

impl Shared {
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        loop {
            let ([method, target], headers) = read_head(&mut reader)?;
            let mut request = Request { method, target, headers, body: Vec::new() };
            self.requests.lock().unwrap().push(request.clone());
            request.body = vec![0; request.header("content-length").parse().unwrap_or(0)];
            reader.read_exact(&mut request.body)?;

            let choose = Arc::clone(&self.faults.lock().unwrap());
            let fault = choose(&request);
            let Reply { status, mut headers, body } = match &fault {
                Fault::Drop => return Ok(()),
                Fault::Answer(reply) => reply.clone(),
                _ => (self.answer)(&request),
            };
            let ends_with_connection = headers.contains_key("connection");
            if !ends_with_connection {
                headers.entry("content-length".into()).or_insert(body.len().to_string());
            }
            let length = match fault {
                Fault::LoseReply => return Ok(()),
                _ if request.method == "HEAD" => 0,
                Fault::Cut(length) | Fault::Stall(length) => length.min(body.len()),
                _ => body.len(),
            };
            self.sent_bytes.fetch_add(length as u64, SeqCst);
            write_message(stream, &format!("HTTP/1.1 {status} x"), &headers, &body[..length])?;
            match fault {
                Fault::Stall(_) if length < body.len() => return stream.read(&mut [0]).map(drop),
                _ if ends_with_connection || request.header("connection") == "close" => return Ok(()),
                Fault::Cut(_) => return Ok(()),
                _ => {}
            }
        }
    }
}

impl Request {
    pub fn new(method: &str, target: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { method: method.into(), target: target.into(), headers: Headers::new(), body: body.into() }
    }

    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value)
    }

    /// Without the query, and decoded.
    pub fn path(&self) -> String {
        decoded(self.target.split('?').next().unwrap())
    }

    /// A value of the query.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = self.target.split_once('?')?.1.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find(|pair| pair.0 == name).map(|pair| decoded(pair.1))
    }

    /// Sends it to `address`, on a connection of its own.
    pub fn send(&self, address: &str) -> io::Result<Reply> {
        let (stream, mut headers) = (TcpStream::connect(address)?, self.headers.clone());
        headers.entry("host".into()).or_insert(address.into());
        headers.extend([
            ("connection".into(), "close".into()),
            ("content-length".into(), self.body.len().to_string()),
        ]);
        // A reply to HTTP/1.0 is never in chunks.
        write_message(&stream, &format!("{} {} HTTP/1.0", self.method, self.target), &headers, &self.body)?;
        let (mut reader, mut body) = (BufReader::new(stream), Vec::new());
        let ([_, status], mut headers) = read_head(&mut reader)?;
        headers.remove("connection");
        // SeaweedFS does not always close the connection.
        let length = headers.get("content-length").map_or(u64::MAX, |length| length.parse().unwrap());
        reader.take(if self.method == "HEAD" { 0 } else { length }).read_to_end(&mut body)?;
        Ok(Reply { status: status.parse().unwrap(), headers, body })
    }
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Headers::new(), body: body.into() }
    }

    /// With `connection`, the body has no length, and ends with the connection.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.into(), value.to_string());
        self
    }

    /// A file, or the range of it that `request` asks for, with an ETag that follows from its bytes.
    pub fn file(request: &Request, bytes: &[u8]) -> Self {
        let range = request.header("range").strip_prefix("bytes=").and_then(|range| range.split_once('-'));
        let range = range.map(|(first, last)| {
            first.parse().unwrap()..last.parse().map_or(bytes.len(), |last: usize| bytes.len().min(last + 1))
        });
        let reply = match range {
            None => Self::new(200, bytes),
            Some(range) if range.is_empty() => Self::new(416, ""),
            Some(range) => Self::new(206, &bytes[range.clone()])
                .with("content-range", format!("bytes {}-{}/{}", range.start, range.end - 1, bytes.len())),
        };
        reply.with("etag", format!("\"{}\"", hash(bytes)))
    }
}

pub fn hash(bytes: &[u8]) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    format!("{:040x}", crc.sum())
}

pub fn decoded(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

/// The first two words, and the headers.
fn read_head(reader: &mut impl BufRead) -> io::Result<([String; 2], Headers)> {
    let lines = reader.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let lines: Vec<_> = lines.collect::<io::Result<_>>()?;
    let mut words = lines.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ');
    let headers = lines[1..].iter().filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.trim().into())).collect();
    Ok(([(); 2].map(|()| words.next().unwrap_or_default().into()), headers))
}

fn write_message(mut stream: &TcpStream, first_line: &str, headers: &Headers, body: &[u8]) -> io::Result<()> {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    stream.write_all(format!("{first_line}\r\n{headers}\r\n").as_bytes())?;
    stream.write_all(body)
}
