// Keeps a snapshot live in a page that was loaded while a cell blocks the kernel. Such a page
// cannot restore widgets and has forgotten which output the updates are for, but the kernel still
// broadcasts them. This only listens, and only while the snapshot is on screen.
(snapshot, kernelId) => {
  const config = document.getElementById("jupyter-config-data"); // absent from exported HTML
  if (!config) return;
  const path = `${JSON.parse(config.textContent).baseUrl}api/kernels/${kernelId}/channels`;
  const url = `${location.origin.replace("http", "ws")}${path}`;
  const update = ({ data }) => {
    const content = typeof data === "string" ? JSON.parse(data).content : {};
    if (content.transient?.display_id !== snapshot.id) return;
    const newer = new DOMParser().parseFromString(content.data["text/html"], "text/html");
    snapshot.innerHTML = newer.getElementById(snapshot.id).innerHTML;
  };
  let socket;
  const observer = new IntersectionObserver((changes) => {
    socket?.close();
    if (!changes.at(-1).isIntersecting) return;
    socket = new WebSocket(`${url}?session_id=rlnb-${Math.random()}`);
    socket.onmessage = update;
  });
  // The widget usually appears first, and hides the snapshot.
  setTimeout(() => snapshot.isConnected && observer.observe(snapshot), 2000);
}
