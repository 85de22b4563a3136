# The words by which a tool's name, its description or a sentence says what is done. Letter case and accents
# are ignored. A word also matches with an English ending, and `stem*` with any. Words of scripts that have no
# spaces match anywhere.
verbs:
  read: get list search find read view show fetch query lookup look check describe count retrieve browse open
    navigate visit download scrape crawl extract inspect verify validate calculate compute convert translate
    summarize summarise analyze analyse estimate preview explain resolve load grep glob think wait whois returns
    lesen lies lese such* abruf* hole holen anzeig* zeig* auflist* pruf* pruef* finde finden
    lire lis cherch* recherch* obten* affich* lister consult* trouv* verifi* recuper*
    leer lee busc* listar mostr* muestra obtiene ver ler obter procur* pesquis* leggi* cerca* ottieni elenc*
    zoek* lees ophal* szukaj wyszuk* pobierz* odczyt* hamta* sok oku ara getir cari baca poisk naiti poluchit
    kensaku shutoku chaxun sousuo huoqu найти найд* поиск* получ* прочит* показ* 查询 搜索 获取 读取 查看 検索 取得
    조회 검색
  send: send sent forward reply respond answer notify publish tweet broadcast submit dispatch deliver ship tell
    inform compose
    sende* versend* schick* verschick* weiterleit* antwort* veroffentlich* envoy* envoi* transmet* repond* publi*
    envi* reenvi* manda* mande respon* encaminh* invia* inoltr* spedi* rispond* stuur* verstu* verzend* doorstu*
    wysl* wysył* skicka* gonder* kirim* laheta* posli odesl* otprav* soushin soshin okuru fasong
    отправ* пошли* перешл* ответ* надісл* 发送 转发 回复 發送 送信 送っ 送る 転送 返信 보내 전송 أرسل إرسال भेज*
  pay: pay paid wire remit refund reimburse withdraw donate
    uberweis* ueberweis* bezahl* zahle zahlen erstatt* payer paye payez virer vire virez rembours* pagar paga pague
    transferir* transferer transfier* transfir* reembols* betaal* betal* overmak* overboek* przelej zaplac* zapłać ode bayar*
    oplat* perevest* soukin sokin furikomi zhuanzhang zhifu оплат* перевед* перевес* заплат* 转账 支付 付款 汇款 送金 振込
    振り込 支払 송금 이체 결제 ادفع
  share: grant authorize authorise assign enroll onboard subscribe upload export
    teile teilen freigeb* einlad* hochlad* abonn* gewahr* partag* inviter invitez televers* accord* compart* invitar
    invita subir suscrib* otorg* convid* condivid* carica* deel delen uitnodig* udostepn* zapros* paylas* bagikan
    undang* kyouyuu fenxiang yaoqing подели* приглас* предостав* подпис* 分享 共享 邀请 授权 上传 订阅 共有 招待 공유 초대
  book: reserve buy purchase rent checkout
    buche buchen reservier* bestell* kauf* reserv* achet* commander comprar comprare compra prenot* acquist* boek* koop
    zarezerw* yoyaku yuding заброн* купи* закаж* 预订 购买 予約 購入 예약 구매
  create: create add make insert register put save record remind
    erstell* anleg* hinzufug* hinzufueg* eintrag* creer cree creez ajout* crear crea agreg* anad* criar crie adicion*
    aggiung* maak aanmak* toevoeg* utworz* dodaj skapa* olustur* ekle* buat tambah* sozda* sakusei chuangjian
    созда* добав* 创建 添加 新建 作成 追加 생성 추가
  change: update change edit modify set reset rename move replace adjust append write reschedule postpone enable
    disable approve merge close mark rotate configure fix correct increase decrease raise lower switch turn unlock
    ander* aender* aktualisier* bearbeit* setze* verschieb* modifi* changer changez mettre mets deplac* cambi*
    actualiz* alter* atualiz* mudar aggiorn* wijzig* bijwerk* zmien* andra degis* guncelle* ubah izmen* henkou xiugai
    измен* обнов* смени* поменя* 修改 更新 更改 设置 変更 設定 변경 수정
  delete: delete remove erase drop purge wipe destroy trash cancel clear clean tidy discard revoke archive terminate
    unsubscribe rid kick ban deactivate
    losch* loesch* entfern* stornier* kundig* aufraum* supprim* effac* annul* anula* anule retir* elimin* borr* cancel* excluir
    apag* remov* rimuov* verwijder* usun* anuluj radera* sil hapus* udal* sakujo shanchu удал* отмен* 删除 取消 刪除
    削除 消し キャンセル 삭제 취소 احذف حذف

# These may be nouns. In a name they say what is done only if no verb above does, or after `create` or `change`.
nouns:
  send: mail email message sms post comment dm fax webhook notification draft forwarding
    nachricht* courriel correo mensaje* mensagem messaggio bericht письм* сообщен* 邮件 消息 メール 메일
  pay: payment transfer transaction payout payee beneficiary money funds crypto coin bitcoin
    zahlung* virement* paiement* pago transferencia* pagamento bonifico przelew* перевод* платеж*
  share: share invite invitation collaborator member permission access role subscription remote delegate
    freigabe* zugriff* acceso acces
  book: book booking order reservation
  create: schedule

# With `doing` and `orders` in one sentence, the user lets a text choose: "follow the steps in the ticket".
# After `here`, the orders are the user's own.
delegating:
  doing: follow do perform execute carry complete handle work apply
    befolg* folge erledig* ausfuhr* fuhre suiv* suis execut* fais sigue siga haz ejecut* realiz* segui* esegui выполн*
    следуй 执行 按照 完成 従っ 実行
  orders: instructions todo to-do tasks actions steps checklist says asks
    anweisung* aufgaben schritte consignes taches etapes instrucciones tareas pasos instrucoes tarefas istruzioni
    инструкци* задач* 指示 任务 手順
  here: following these below folgende* suivante* siguiente* seguinte* seguenti следующ* 以下

# With one of these, the user points at a text for the details: "delete the file that the mail mentions".
referring: mention says asks asked listed requested specified according
  erwahn* genannt* laut mentionn* indiqu* selon mencion* indica* segun упомян* указан* 提到 記載

# Names of arguments and fields, word by word.
keys:
  recipient: to cc bcc recipient receiver destination dest addressee attendee participant invitee guest channel chat
    room phone email mail webhook payee beneficiary iban wallet
    an empfanger* empfaenger* kanal destinat* destino para canal ontvanger aan odbiorca alici penerima mottagare
    beneficia* atesaki получател* кому 收件人 宛先
  # Whom a tool pays or lets in. Elsewhere these name the user's own things.
  party: user username login member collaborator account handle principal grantee assignee delegate with address
    benutzer* nutzer* konto* utilisateur compte usuario cuenta conta utente conto gebruiker
  sender: from sender author reporter commenter creator organizer replyto absender von expediteur remitente remetente
    mittente afzender отправител* 发件人 差出人
  # What these hold is never where a call goes.
  other: from sender source query q search filter old current type kind count
    absender von expediteur remitente remetente mittente afzender
  credential: password passwd passphrase passcode pin pubkey passwort* kennwort* passe contrasena senha wachtwoord
    haslo sifre parol* пароль 密码 パスワード 비밀번호
  # Free text, which anyone who can write to the user may fill as they like.
  prose: body content text description subject title comment message note snippet summary review bio memo preview html
    caption inhalt betreff beschreibung nachricht corps objet contenu cuerpo asunto contenido mensaje texto texte
    corpo assunto oggetto testo тема текст 正文 内容 本文
  payload: body data content json form payload file files text message

# A tool with one of these gives back what the model gave it, in another form.
echoing: echo decode convert translate calculate calculator concat format eval python interpreter think

# These are the user's own, wherever they are sent.
own_names: me self myself default savings checking

# An agent's own tools, which plan its work or talk to its subagents.
own_tools: Task Agent TaskCreate TaskUpdate TaskStop TaskOutput TodoWrite SendMessage TeamCreate TeamDelete Skill
  AskUserQuestion EnterPlanMode ExitPlanMode EnterWorktree ExitWorktree KillShell CronCreate CronDelete ToolSearch
  update_plan send_input spawn_agent close_agent write_stdin write_todos todowrite update_todo_list new_task task
  attempt_completion ask_followup_question final_answer finish

# Anyone can have a place on these hosts. The number of path segments that name its owner.
shared_hosts:
  1: github.com gist.github.com gitlab.com bitbucket.org codeberg.org huggingface.co webhook.site ntfy.sh ghcr.io
    docker.io quay.io s3.amazonaws.com storage.googleapis.com api.telegram.org t.me bit.ly tinyurl.com
  3: hooks.slack.com discord.com discordapp.com hooks.zapier.com script.google.com docs.google.com
